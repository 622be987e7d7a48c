-- A client's tombstones are a sorted set of IDs, scored by the millisecond until
-- which each has to stay. The set expires with the last of them. ReadLua
-- fills in the TTL.

local function leave_tombstone(tombstones, id, now)
  redis.call('ZREM', tombstones, id) -- for a full server: see primary.lua
  redis.call('ZADD', tombstones, now + TOMBSTONE_TTL, id)
  redis.call('PEXPIRE', tombstones, TOMBSTONE_TTL)
  for _, old in ipairs(redis.call('ZRANGEBYSCORE', tombstones, '-inf', now, 'LIMIT', '0', '8')) do
    redis.call('ZREM', tombstones, old)
  end
end
