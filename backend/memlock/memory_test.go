package memlock

import (
	"context"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/dibs/dibs/internal/driver"
)

func TestG9_WhatExpiredIsSweptAwayByOtherTraffic(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, ctx := &store{memory: newMemory()}, context.Background()
		for i := range 1000 {
			req := driver.Request{Name: strconv.Itoa(i), ID: driver.NewID(driver.NewClientID()), Mode: driver.Exclusive, TTL: time.Second}
			_, _ = s.Acquire(ctx, req)
			if recorded, _ := s.Record(ctx, req, []byte{1}, time.Second); !recorded {
				t.Fatal("the holder could not record")
			}
			time.Sleep(time.Second)
		}
		if left := len(s.locks) + len(s.records); left > 10 {
			t.Fatalf("%d entries are left", left)
		}
	})
}
