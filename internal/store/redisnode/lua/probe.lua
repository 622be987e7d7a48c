-- One of many runs that a proxy would spread over its servers, by their first keys.
--
-- KEYS: a random key, which stays unused; the tally that all the runs share.
-- ARGV: this run's number, and how many there are.
-- Returns 1 if all of them have come to this server.

redis.call('ZREM', KEYS[2], ARGV[1]) -- for a full server: see primary.lua
redis.call('ZADD', KEYS[2], 0, ARGV[1])
if redis.call('ZCOUNT', KEYS[2], 0, 0) == tonumber(ARGV[2]) then
  return redis.call('DEL', KEYS[2])
end
redis.call('PEXPIRE', KEYS[2], 10000)
return 0
