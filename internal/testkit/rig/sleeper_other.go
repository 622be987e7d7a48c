//go:build !linux

package rig

import "time"

type sleeper struct{}

func (*sleeper) sleepUntil(at time.Time) { time.Sleep(time.Until(at)) }
func (*sleeper) close()                  {}
