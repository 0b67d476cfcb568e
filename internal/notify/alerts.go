package notify

import (
	"maps"
	"slices"
	"time"
)

// alertBytes is about the size of a stored alert with a long message.
const alertBytes = 2 << 10

// fire starts an alert, or updates one that fires. It reports false if there is no room for it.
func (o *outbox) fire(a alert) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	old, exists := o.alerts[a.id()]
	if !exists && a.Constraint.Kind != "" && len(o.alerts) >= o.maxBytes/alertBytes {
		return false
	}
	if exists && old.EndsAt.IsZero() {
		a.StartsAt = old.StartsAt
	}
	if !exists || encode(a) != encode(old) {
		o.setAlert(a)
	}
	return true
}

// end resolves an alert, if it fires.
func (o *outbox) end(id string, now time.Time) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if a, exists := o.alerts[id]; exists && a.EndsAt.IsZero() {
		// Alertmanager refuses an end before the start, which an earlier leader's clock may have set.
		a.EndsAt = slices.MaxFunc([]time.Time{now, a.StartsAt}, time.Time.Compare)
		o.setAlert(a)
	}
}

func (o *outbox) setAlert(a alert) {
	o.alerts[a.id()], o.unsaved[o.alertPrefix()+a.id()], o.alertsDue = a, encode(a), true
	o.changed.Notify()
}

// firing returns the alerts about findings that have not ended.
func (o *outbox) firing() []alert {
	o.mu.Lock()
	defer o.mu.Unlock()
	return slices.DeleteFunc(slices.Collect(maps.Values(o.alerts)),
		func(a alert) bool { return !a.EndsAt.IsZero() || a.Constraint.Kind == "" })
}

// takeAlerts returns all alerts if they have changed since the last call, or if all is set.
func (o *outbox) takeAlerts(all bool) []alert {
	o.mu.Lock()
	defer o.mu.Unlock()
	if !all && !o.alertsDue {
		return nil
	}
	o.alertsDue = false
	return slices.Collect(maps.Values(o.alerts))
}

// forgetEnded drops the alerts that were sent as ended, unless they have fired again.
func (o *outbox) forgetEnded(sent []alert) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, a := range sent {
		if id := a.id(); !a.EndsAt.IsZero() && o.alerts[id].EndsAt.Equal(a.EndsAt) {
			delete(o.alerts, id)
			o.unsaved[o.alertPrefix()+id] = ""
		}
	}
}
