package format

import "slices"

type sorted[Item any] struct {
	items   []Item
	compare func(a, b Item) int
	finish  func([]Item, Summary) error
}

// Sorted returns a Writer that buffers all items, and passes them to finish in order.
func Sorted[Item any](compare func(a, b Item) int, finish func([]Item, Summary) error) Writer[Item] {
	return &sorted[Item]{compare: compare, finish: finish}
}

func (s *sorted[Item]) Write(items []Item) error {
	s.items = append(s.items, items...)
	return nil
}

func (s *sorted[Item]) Close(summary Summary) error {
	slices.SortStableFunc(s.items, s.compare)
	return s.finish(s.items, summary)
}
