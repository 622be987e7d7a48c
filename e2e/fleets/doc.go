// Package fleets tests groups whose members are processes that freeze and die, and measures
// shards, priorities and weights on real servers.
package fleets
