package driver

import "fmt"

// Verdict is the result of one check of a store. The values appear in the
// JSON of dibs doctor.
type Verdict string

// The verdicts.
const (
	OK      Verdict = "ok"
	Warning Verdict = "warning" // locking works, but a fault could void a guarantee
	Failed  Verdict = "failed"  // locking does not work
	Unknown Verdict = "unknown" // the store did not allow the check
)

// Finding is one line of dibs doctor.
type Finding struct {
	Check   string  `json:"check"` // a stable name, such as "eviction" or "clock"
	Verdict Verdict `json:"verdict"`
	Detail  string  `json:"detail"`         // what was seen, and what it can void
	Cure    string  `json:"cure,omitempty"` // what to change
}

// Passf is the finding of a check that found nothing wrong.
func Passf(format string, args ...any) Finding {
	return Finding{Verdict: OK, Detail: fmt.Sprintf(format, args...)}
}

// Warn is a finding with the verdict Warning.
func Warn(detail, cure string) Finding { return Finding{Verdict: Warning, Detail: detail, Cure: cure} }

// Fail is a finding with the verdict Failed.
func Fail(detail, cure string) Finding { return Finding{Verdict: Failed, Detail: detail, Cure: cure} }

// CannotRead is the finding of a check that the store did not allow.
func CannotRead(what string, err error) Finding {
	return Finding{Verdict: Unknown, Detail: "cannot read " + what + ": " + err.Error()}
}

// Named gives a finding the name of its check, which the functions above leave out.
func (f Finding) Named(check string) Finding {
	f.Check = check
	return f
}
