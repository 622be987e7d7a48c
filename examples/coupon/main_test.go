package main

import (
	"testing"

	"github.com/dibs/dibs/examples/internal/demotest"
)

func TestMain(m *testing.M) { demotest.Main(m, main) }

func TestThePoolGoesOutOneToAUser(t *testing.T) {
	demotest.Run(t, nil, "30 coupons with 30 codes went to 30 users", "60 users got the same answer to both clicks")
}
