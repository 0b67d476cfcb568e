package ledger

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/shardkeeper/shardkeeper/test/testbed"
)

func probe(t *testing.T, options Options) error {
	return opener(options)(t, DefaultPool).Probe(t.Context())
}

func TestSentinelsGetThePasswordThatTheyAskFor(t *testing.T) {
	bed, ctx := testbed.For(t), t.Context()
	master := must(bed.StartRedis(ctx, "requirepass "+password, documentedUsers(t)[0]))(t)
	for name, c := range map[string]struct{ config, user, query string }{
		"the same as Redis":        {config: "requirepass " + password},
		"none":                     {},
		"one of their own":         {config: "requirepass other", user: ":other@"},
		"the same, for a user":     {config: "user default off\n" + documentedUsers(t)[1], user: "shardkeeper@"},
		"with a limited default":   {config: "user default on nopass -@all +ping\n" + documentedUsers(t)[1], user: "shardkeeper@"},
		"the same, but not a user": {config: "requirepass " + password, query: "&username=shardkeeper"},
	} {
		sentinel := must(bed.StartSentinel(ctx, master, c.config))(t)
		url := strings.Replace(sentinelURL(sentinel), "//", "//"+c.user, 1) + c.query
		require.NoError(t, probe(t, Options{URL: url, Password: always(password)}), name)
	}

	stranger := must(bed.StartSentinel(ctx, master, "requirepass other"))(t)
	err := probe(t, Options{URL: sentinelURL(stranger), Password: always(password)})
	require.ErrorContains(t, err, "user or password is wrong")
	require.NotContains(t, err.Error(), password)
}

func TestTheDocumentedUserMayDoAllThatItAsksOfASentinel(t *testing.T) {
	bed, ctx := testbed.For(t), t.Context()
	master := must(bed.StartRedis(ctx, documentedUsers(t)[0]))(t)
	sentinel := must(bed.StartSentinel(ctx, master, "requirepass admin", documentedUsers(t)[1]))(t)
	url := strings.Replace(sentinelURL(sentinel), "//", "//shardkeeper@", 1)
	require.NoError(t, probe(t, Options{URL: url, Password: always(password)}))

	admin := redis.NewClient(&redis.Options{Addr: testbed.Loopback(sentinel.Port), Password: "admin"})
	defer admin.Close()
	testbed.Eventually(t, func() error {
		if clients := admin.ClientList(ctx).Val(); !strings.Contains(clients, " sub=2 ") {
			return fmt.Errorf("nobody listens for a failover: %s", clients)
		}
		return nil
	})
	require.Empty(t, must(admin.ACLLog(ctx, 10).Result())(t))
}

func TestACertificateMayNameItsServerOrAHostInTheURL(t *testing.T) {
	bed, ctx := testbed.For(t), t.Context()
	ofSentinel, sentinelKey, err := bed.CertificateFor("sentinel", "localhost")
	require.NoError(t, err)
	for host, accepted := range map[string]bool{"127.0.0.1": true, "localhost": true, "other.example": false} {
		certFile, keyFile, err := bed.CertificateFor(host, host)
		require.NoError(t, err)
		// The Sentinel is reached as localhost, and announces the master as 127.0.0.1.
		master := must(bed.StartRedis(ctx, onlyTLS(certFile, keyFile)...))(t)
		sentinel := must(bed.StartSentinel(ctx, master, onlyTLS(ofSentinel, sentinelKey)...))(t)
		url := "rediss://localhost:" + sentinel.Port + "?master_name=" + testbed.SentinelMaster
		err = probe(t, Options{URL: url, TLS: trusting(t, ofSentinel, certFile)})
		require.Equal(t, accepted, err == nil, "%s: %v", host, err)
		if accepted {
			require.ErrorContains(t, probe(t, Options{URL: url, TLS: trusting(t, ofSentinel)}), "unknown authority", host)
		}
	}
}

func TestANodeOfAClusterMayHaveACertificateOfItsOwn(t *testing.T) {
	bed, ctx := testbed.For(t), t.Context()
	certFile, keyFile, err := bed.CertificateFor("node", "127.0.0.1")
	require.NoError(t, err)
	ports := must(bed.Ports(3))(t)
	plain, bus, unused := ports[0], ports[1], ports[2]
	node := must(bed.StartRedis(ctx, append(onlyTLS(certFile, keyFile), "port "+plain,
		"cluster-enabled yes", "cluster-announce-ip 127.0.0.1", "cluster-port "+bus, "tls-cluster yes")...))(t)
	admin := &testbed.Redis{Port: plain}
	require.NoError(t, admin.Do(ctx, "CLUSTER", "ADDSLOTSRANGE", 0, 16383).Err())
	testbed.Eventually(t, func() error {
		if info := admin.Do(ctx, "CLUSTER", "INFO").String(); !strings.Contains(info, "cluster_state:ok") {
			return errors.New(info)
		}
		return nil
	})
	url := "rediss://localhost:" + unused + "?addr=" + testbed.Loopback(node.Port)
	require.NoError(t, probe(t, Options{URL: url, TLS: trusting(t, certFile)}))
}
