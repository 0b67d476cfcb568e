package format

import "slices"

type sorted[Item any] struct {
	held    []Item
	compare func(a, b Item) int
	finish  func([]Item, Outcome) error
}

// Sorted returns a Writer that holds all items back, and hands them to finish in order.
func Sorted[Item any](compare func(a, b Item) int, finish func([]Item, Outcome) error) Writer[Item] {
	return &sorted[Item]{compare: compare, finish: finish}
}

func (s *sorted[Item]) Write(items []Item) error {
	s.held = append(s.held, items...)
	return nil
}

func (s *sorted[Item]) Close(outcome Outcome) error {
	slices.SortStableFunc(s.held, s.compare)
	return s.finish(s.held, outcome)
}
