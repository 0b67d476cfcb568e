package mutation

import (
	"cmp"
	"errors"
	"regexp"
	"strings"
)

// image is the three parts of an image reference. Tag starts with : or @, and may hold both a tag and a digest.
type image struct {
	Domain string `json:"assignDomain"`
	Path   string `json:"assignPath"`
	Tag    string `json:"assignTag"`
}

// What an AssignImage may assign. A part of another form could be read as a different part in the next round.
var (
	validDomain = regexp.MustCompile(`^(|(localhost|\w[\w-]*\.[\w.-]*\w)(:\d+)?)$`)
	validPath   = regexp.MustCompile(`^(|[a-z0-9]+(([./]|__?|-+)[a-z0-9]+)*)$`)
	validTag    = regexp.MustCompile(`^(|:\w[\w.-]{0,127}|@[[:alpha:]][[:alnum:]]*([-_+.][[:alpha:]][[:alnum:]]*)*:[[:xdigit:]]{32,})$`)
)

func splitImage(reference string) image {
	parts := image{Path: reference}
	if first, rest, found := strings.Cut(reference, "/"); found && (first == "localhost" || strings.ContainsAny(first, ".:")) {
		parts.Domain, parts.Path = first, rest
	}
	if i := strings.IndexAny(parts.Path, ":@"); i >= 0 {
		parts.Path, parts.Tag = parts.Path[:i], parts.Path[i:]
	}
	return parts
}

// replaceIn returns a reference with the parts that i has in place of its own.
func (i image) replaceIn(reference string) string {
	old := splitImage(reference)
	rest := cmp.Or(i.Path, old.Path) + cmp.Or(i.Tag, old.Tag)
	if domain := cmp.Or(i.Domain, old.Domain); domain != "" {
		return domain + "/" + rest
	}
	return rest
}

func (i image) validate() error {
	switch {
	case i == image{}:
		return errors.New("spec.parameters needs assignDomain, assignPath or assignTag")
	case !validDomain.MatchString(i.Domain):
		return errors.New("spec.parameters.assignDomain must be localhost or a host name with a dot in it, and may have a port")
	case !validPath.MatchString(i.Path):
		return errors.New("spec.parameters.assignPath must be a repository's path, such as team/app")
	case !validTag.MatchString(i.Tag):
		return errors.New("spec.parameters.assignTag must be :TAG or @ALGORITHM:DIGEST")
	case i.Domain == "" && splitImage(i.Path).Domain != "":
		return errors.New("spec.parameters.assignPath starts with a domain, which belongs in assignDomain")
	}
	return nil
}
