package server

import (
	"slices"
	"strings"
)

const (
	// maxTerms bounds a search, since each term may be a pass over every finding. A longer search is taken for one phrase.
	maxTerms = 64
	// openingQuotes and closingQuotes include those that chat programs and word processors put in.
	openingQuotes, closingQuotes = `"“„`, `"”“`
	quotes                       = openingQuotes + "”'‘’`"
)

// terms holds the words and phrases of a search in lower case, with single spaces.
type terms []string

// parseTerms only ever takes characters off a term's ends, so a pasted message finds itself whatever quotes it has.
func parseTerms(search string) terms {
	words := strings.Fields(strings.ToLower(search))
	var all terms
	for rest := words; len(rest) > 0; {
		length := 1
		if strings.TrimLeft(rest[0], openingQuotes) != rest[0] {
			length = max(1, 1+slices.IndexFunc(rest, func(word string) bool { return strings.TrimRight(word, closingQuotes) != word }))
		}
		all, rest = append(all, strings.Join(rest[:length], " ")), rest[length:]
		if len(all) > maxTerms {
			all, rest = terms{strings.Join(words, " ")}, nil
		}
	}
	for i, term := range all {
		// A message that was cut short ends with dots.
		if bare := strings.TrimSuffix(strings.Trim(term, quotes+" …"), "..."); bare != "" {
			all[i] = bare
		}
	}
	return all
}

func contains(text, term string) bool {
	if strings.Contains(text, term) {
		return true
	}
	first, _, isPhrase := strings.Cut(term, " ")
	return isPhrase && strings.Contains(text, first) && strings.Contains(strings.Join(strings.Fields(text), " "), term)
}

// notIn returns the terms that a text lacks.
func (t terms) notIn(text string) terms {
	text = strings.ToLower(text)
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
