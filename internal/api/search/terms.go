package search

import (
	"slices"
	"strings"

	"github.com/shardkeeper/shardkeeper/internal/model/finding"
)

const (
	// maxTerms limits the cost of a search, since each term is compared with every finding. A longer search counts as one phrase.
	maxTerms = 64
	// openingQuotes and closingQuotes include the curly quotes that chat programs and word processors insert.
	openingQuotes, closingQuotes = `"“„`, `"”“`
	quotes                       = openingQuotes + "”'‘’`"
)

// terms holds the words and phrases of a search in lower case, with single spaces.
type terms []string

// parseTerms removes characters only from the ends of terms, so searching for a pasted message finds it, whatever quotes it has.
func parseTerms(search string) terms {
	words := strings.Fields(strings.ToLower(search))
	var all terms
	for rest := words; len(rest) > 0; {
		length := 1
		if strings.TrimLeft(rest[0], openingQuotes) != rest[0] {
			length = max(1, 1+slices.IndexFunc(rest, func(word string) bool { return strings.TrimRight(word, closingQuotes) != word }))
		}
		all = append(all, strings.Join(rest[:length], " "))
		rest = rest[length:]
		if len(all) > maxTerms {
			all = terms{strings.Join(words, " ")}
			break
		}
	}
	for i, term := range all {
		// A pasted message may have been truncated, and end with an ellipsis.
		if bare := strings.TrimSuffix(strings.Trim(term, quotes+" …"), "..."); bare != "" {
			all[i] = bare
		}
	}
	return all
}

// searchText is what a search looks at in a finding, besides the names of its constraint, kind and object.
func searchText(found *finding.Finding) string {
	return strings.ToLower(found.Message + " " + found.Workload.String())
}

// contains lets a space in a phrase match any white space.
func contains(text, term string) bool {
	if strings.Contains(text, term) {
		return true
	}
	first, _, isPhrase := strings.Cut(term, " ")
	return isPhrase && strings.Contains(text, first) && strings.Contains(strings.Join(strings.Fields(text), " "), term)
}

// notInNames returns the terms that are not in the name of a constraint or a kind.
func (t terms) notInNames(c finding.Constraint, kind string) terms {
	text := strings.ToLower(c.String() + " " + kind)
	return slices.DeleteFunc(slices.Clone(t), func(term string) bool { return contains(text, term) })
}

// allIn reports whether each term is in one of two texts, which are in lower case.
func (t terms) allIn(one, other string) bool {
	for _, term := range t {
		if !contains(one, term) && !contains(other, term) {
			return false
		}
	}
	return true
}
