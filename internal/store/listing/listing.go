// Package listing is the loop behind driver.Driver's List.
package listing

import (
	"iter"
	"slices"

	"github.com/dibs/dibs/internal/driver"
)

// Scan returns some of the names, and the cursor from which it goes on. The cursor is empty
// at the start, and again when no names are left.
type Scan func(from string) (names []string, next string, err error)

// Read returns the statuses for one page of names.
type Read func(names []string) ([]driver.Status, error)

// Stream reads what scan finds in pages of up to pageSize names, and yields the locks that
// have a claim. It stops after yielding an error.
func Stream(pageSize int, scan Scan, read Read) iter.Seq2[driver.Status, error] {
	return func(yield func(driver.Status, error) bool) {
		for from := ""; ; {
			names, next, err := scan(from)
			if err != nil {
				yield(driver.Status{}, err)
				return
			}
			for page := range slices.Chunk(names, pageSize) {
				statuses, err := read(page)
				if err != nil {
					yield(driver.Status{}, err)
					return
				}
				for _, status := range statuses {
					if len(status.Holders)+len(status.Waiters) > 0 && !yield(status, nil) {
						return
					}
				}
			}
			if next == "" {
				return
			}
			from = next
		}
	}
}
