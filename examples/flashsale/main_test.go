//go:build unix

package main

import (
	"testing"

	"github.com/dibs/dibs/examples/internal/demotest"
)

func TestMain(m *testing.M) { demotest.Main(m, main) }

func TestOnlyTheMutexOversells(t *testing.T) {
	demotest.Run(t, nil,
		`sync.Mutex none 10000 100 \d+ [1-9]\d* .*`,
		`dibs \+ guard 1 killed, 1 frozen 10000 100 100 0 .*`,
		`optimistic 1 killed, 1 frozen 10000 100 100 0 .*`)
}
