package main

import (
	"testing"

	"github.com/dibs/dibs/examples/internal/demotest"
)

func TestMain(m *testing.M) { demotest.Main(m, main) }

func TestOppositeTransfersAllLandAndTheSumStays(t *testing.T) {
	demotest.Run(t, nil, "after 120 transfers: a=920 b=1020 c=1060, sum 3000")
}
