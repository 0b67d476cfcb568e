package ledger

// IsEmbedded reports whether the ledger is in this process's memory, and so ends with it.
func (l *Ledger) IsEmbedded() bool { return l.embedded != nil }
