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

// Stream is InUse for what scan finds, in pages of up to pageSize names.
func Stream(pageSize int, scan Scan, read Read) iter.Seq2[driver.Status, error] {
	return InUse(func(yield func([]string, error) bool) {
		for from, more := "", true; more; more = from != "" {
			names, next, err := scan(from)
			if err != nil {
				yield(nil, err)
				return
			}
			for page := range slices.Chunk(names, pageSize) {
				if !yield(page, nil) {
					return
				}
			}
			from = next
		}
	}, read)
}

// InUse reads each page of names, and yields the locks that have a claim. It stops after
// yielding an error.
func InUse(pages iter.Seq2[[]string, error], read Read) iter.Seq2[driver.Status, error] {
	return func(yield func(driver.Status, error) bool) {
		for names, err := range pages {
			var statuses []driver.Status
			if err == nil {
				statuses, err = read(names)
			}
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
	}
}
