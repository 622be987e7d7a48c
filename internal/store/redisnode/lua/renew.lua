-- Gives holders a full TTL. It follows primary.lua and lock.lua.
--
-- ARGV: for each holder, its ID and its TTL in milliseconds, negated unless it is exclusive.
-- KEYS: for each holder, its lock; then, unless it is exclusive, the queue and the claims.
-- Returns 1 for each that holds its lock, 0 for each that does not, or an error.

local call, sub = redis.call, string.sub
local now

local function renew_exclusive(id, ttl, lock)
  if sub(read_lock(lock) or '', 1, 38) ~= 'dibs1 ' .. id then
    return 0
  end
  return call('PEXPIRE', lock, ttl)
end

local function renew_sharer(id, ttl, lock, queue, claims)
  if not now then
    local time = call('TIME')
    now = time[1] * 1000 + math.floor(time[2] / 1000)
  end
  local marker = sub(read_lock(lock) or '', 1, 13)
  local score = tonumber(call('ZSCORE', queue, id))
  if marker ~= 'dibs1 shared ' and marker ~= 'dibs1 permit ' or not score or -score <= now then
    return 0
  end
  -- PEXPIRE goes first, for a full server: see primary.lua.
  call('PEXPIRE', lock, math.max(ttl, call('PTTL', lock) + 1))
  call('ZADD', queue, -(now + ttl), id)
  keep_companions(queue, claims, ttl)
  return 1
end

local replies, k, wrote = {}, 1, false
for a = 1, #ARGV, 2 do
  local ttl, ok, reply = ARGV[a + 1]
  if sub(ttl, 1, 1) == '-' then
    ok, reply = pcall(renew_sharer, ARGV[a], -ttl, KEYS[k], KEYS[k + 1], KEYS[k + 2])
    k = k + 3
  else
    ok, reply = pcall(renew_exclusive, ARGV[a], ttl, KEYS[k])
    k = k + 1
  end
  replies[#replies + 1] = (ok or type(reply) == 'table') and reply or {err = reply}
  wrote = wrote or reply == 1
end
return not wrote and refusal_of_replica(KEYS[1]) or replies
