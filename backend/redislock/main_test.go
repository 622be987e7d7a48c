package redislock_test

import "github.com/redis/go-redis/v9/logging"

// go-redis prints every failed dial and every failover.
func init() { logging.Disable() }
