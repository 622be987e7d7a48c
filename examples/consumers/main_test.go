package main

import (
	"testing"

	"github.com/dibs/dibs/examples/internal/demotest"
)

func TestMain(m *testing.M) { demotest.Main(m, main) }

func TestConsumersShareThePartitionsAsTheyComeAndGo(t *testing.T) {
	demotest.Run(t, nil,
		`one joins\n one( \w){12}`,
		`two joins\n one( \w){6}\n two( \w){6}`,
		`three joins\n one( \w){4}\n three( \w){4}\n two( \w){4}`,
		`one is killed\n three( \w){6}\n two( \w){6}`)
}
