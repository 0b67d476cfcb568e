package testbed

import (
	"bufio"
	"encoding/json"
	"io"
	"os"
	"time"
)

// Request is an entry of the API server's audit log.
type Request struct {
	Verb      string    `json:"verb"`
	URI       string    `json:"requestURI"`
	Stage     string    `json:"stage"`
	Received  time.Time `json:"requestReceivedTimestamp"`
	ObjectRef struct {
		Resource string `json:"resource"`
	} `json:"objectRef"`
	ResponseStatus struct {
		Code int `json:"code"`
	} `json:"responseStatus"`
}

// Requests returns the requests of Auditor and Limited that have the verb. An empty resource matches any.
func (k *Kube) Requests(verb, resource string) ([]Request, error) {
	log, err := os.Open(k.path("requests.log"))
	if err != nil {
		return nil, err
	}
	defer log.Close()
	if _, err := log.Seek(k.logOffset, io.SeekStart); err != nil {
		return nil, err
	}
	var requests []Request
	lines := bufio.NewScanner(log)
	for lines.Scan() {
		var request Request
		// The last line may be half written.
		if json.Unmarshal(lines.Bytes(), &request) != nil || request.Received.Before(k.logSince) {
			continue
		}
		// A watch is logged when it starts and again when it ends. Only the first entry counts.
		if (request.Verb == "watch") != (request.Stage == "ResponseStarted") {
			continue
		}
		if request.Verb == verb && (resource == "" || request.ObjectRef.Resource == resource) {
			requests = append(requests, request)
		}
	}
	return requests, lines.Err()
}

// forgetRequests makes Requests return only those that arrive from now on.
func (k *Kube) forgetRequests() error {
	info, err := os.Stat(k.path("requests.log"))
	if err != nil {
		return err
	}
	k.logOffset = info.Size()
	k.logSince = time.Now()
	return nil
}
