-- Sets a key, unless it has changed since it was read.
--
-- KEYS: one for a proxy to route by, the key, and one that never exists.
-- ARGV: what was read, or '' for nothing; and the new value.
-- Returns 1 if it was set, or else 0.

redis.call('DEL', KEYS[3]) -- for a full server: see primary.lua
if (redis.call('GET', KEYS[2]) or '') ~= ARGV[1] then
  return 0
end
redis.call('SET', KEYS[2], ARGV[2])
return 1
