package caslock_test

import (
	"context"
	"fmt"
	"iter"
	"maps"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/backend/caslock"
)

// table stands for a store's client.
type table struct {
	mu     sync.Mutex
	rows   map[string]row
	writes int
}

type row struct {
	value   []byte
	version string
}

func (t *table) Get(_ context.Context, key string) ([]byte, string, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.rows[key].value, t.rows[key].version, nil
}

func (t *table) Swap(_ context.Context, key, version string, value []byte) (string, bool, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.rows[key].version != version {
		return "", false, nil
	}
	t.writes++
	t.rows[key] = (row{value, strconv.Itoa(t.writes)})
	if value == nil {
		delete(t.rows, key)
	}
	return t.rows[key].version, true, nil
}

func (t *table) Keys(_ context.Context, prefix string) iter.Seq2[string, error] {
	t.mu.Lock()
	defer t.mu.Unlock()
	rows := maps.Clone(t.rows)
	return func(yield func(string, error) bool) {
		for key := range rows {
			if strings.HasPrefix(key, prefix) && !yield(key, nil) {
				return
			}
		}
	}
}

func (*table) Now(context.Context) (time.Time, time.Duration, error) { return time.Now(), 0, nil }

func ExampleNew() {
	locks := dibs.New(caslock.New(&table{rows: map[string]row{}}))
	defer locks.Close()
	err := locks.Do(context.Background(), "stock:42", func(context.Context) error {
		fmt.Println("selling one")
		return nil
	})
	fmt.Println(err)
	// Output:
	// selling one
	// <nil>
}
