package dibs

import (
	"context"
	"slices"

	"github.com/dibs/dibs/internal/driver"
)

const maxNames = 100_000

// Do acquires the lock as [Client.Acquire] does, runs fn, and releases the lock,
// also on a panic. fn's context ends when ctx does or the lock is lost, and
// [FromContext] finds the lease in it. The lock is renewed until fn returns.
//
// Do returns fn's error, joined with [ErrLost] if the lock was lost before fn
// returned: the work may have committed all the same. A release that merely
// failed is logged, not returned, lest the caller retry finished work.
func (c *Client) Do(ctx context.Context, name string, fn func(context.Context) error, opts ...Option) error {
	return c.DoAll(ctx, []string{name}, fn, opts...)
}

// DoAll is [Client.Do] for several locks: fn runs with all of them or not at all.
// They are waited for in sorted order, so that two calls cannot deadlock, within one
// wait, and free ones are taken many at a time. There may be up to 100,000, and
// duplicates count once. Losing any of them ends fn's context.
func (c *Client) DoAll(ctx context.Context, names []string, fn func(context.Context) error, opts ...Option) error {
	s, err := c.settingsFor(opts)
	if err != nil {
		return err
	}
	if err := checkWork(fn != nil, "name", names...); err != nil {
		return err
	}
	if len(names) > 1 {
		names = slices.Clone(names)
		slices.Sort(names)
		names = slices.Compact(names)
	}
	if len(names) > maxNames {
		return driver.Invalidf("there are %d names to lock, and the limit is %d", len(names), maxNames)
	}
	_, err = c.engine.Hold(ctx, names, s, fn)
	return err
}

func checkWork(haveFunc bool, what string, names ...string) error {
	if err := checkFunc(haveFunc); err != nil {
		return err
	}
	if len(names) == 0 {
		return driver.Invalidf("there are no names to lock")
	}
	for _, name := range names {
		if err := driver.CheckName(what, name); err != nil {
			return err
		}
	}
	return nil
}

func checkFunc(haveFunc bool) error {
	if !haveFunc {
		return driver.Invalidf("the function is nil")
	}
	return nil
}
