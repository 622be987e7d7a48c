package driver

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
