package memstore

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
		s, ctx := &store{Memory: New()}, context.Background()
		for i := range 1000 {
			req := driver.Request{Name: strconv.Itoa(i), ID: driver.NewID(driver.NewClientID()), Mode: driver.Exclusive, TTL: time.Second}
			_, _ = s.Acquire(ctx, req)
			if recorded, _ := s.Record(ctx, req, []byte{1}, time.Second); !recorded {
				t.Fatal("the holder could not record")
			}
			_, _ = s.Release(ctx, driver.Request{Name: req.Name, ID: driver.NewID(driver.NewClientID()), InDoubt: true})
			time.Sleep(driver.TombstoneTTL)
		}
		if left := len(s.locks) + len(s.records) + len(s.tombstones); left > 10 {
			t.Fatalf("%d entries are left", left)
		}
	})
}

func TestG9_ATombstoneLastsItsTTL(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, ctx := &store{Memory: New()}, context.Background()
		req := driver.Request{Name: "n", ID: driver.NewID(driver.NewClientID()), Mode: driver.Exclusive, TTL: time.Second, InDoubt: true}
		_, _ = s.Release(ctx, req)
		time.Sleep(driver.TombstoneTTL - 1)
		if reply, _ := s.Acquire(ctx, req); reply.Granted {
			t.Fatal("the tombstone ended early")
		}
		time.Sleep(time.Nanosecond)
		if reply, _ := s.Acquire(ctx, req); !reply.Granted {
			t.Fatal("the tombstone outlasted its TTL")
		}
	})
}
