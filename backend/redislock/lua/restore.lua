-- Puts a holder back, as lockstate's Restore does. It follows common.lua.
--
-- KEYS: the lock, its queue, its claims, the token counter, the client's tombstones.
-- ARGV: the holder's ID, TTL in milliseconds, token and terms; and the end of the
--       recovery in milliseconds, or 0.
-- Returns {1} if the claim holds the lock, or else {0}.

local lock, queue, claims = KEYS[1], KEYS[2], KEYS[3]
local id, ttl, own_token, terms, recovery_end = ARGV[1], tonumber(ARGV[2]), ARGV[3], ARGV[4], ARGV[5]
local mode, limit = string.match(terms, '^(%l+) (%d+)')
read_clock()
local now = tonumber(now_text)

local refusal = refusal_of_replica(queue) -- also the first write, for a full server
local value = redis.pcall('GET', lock)
if refusal or type(value) == 'table' and not string.find(value.err, 'WRONGTYPE', 1, true) then
  return refusal or value
elseif type(value) == 'table' or value and string.sub(value, 1, 6) ~= 'dibs1 ' or call('ZSCORE', tombstones, id) then
  return {0}
end
local holder, held_token, since = string.match(value or '', '^dibs1 (%x+) (%d+) (%d+) ')
local marked, marked_limit = string.match(value or '', '^dibs1 (%l+) (%d+)$')
local deadline = marked == mode and -(call('ZSCORE', queue, id) or 0) or 0
local holds = holder == id or deadline > now
if now >= tonumber(recovery_end) then
  return {holds and 1 or 0}
end

-- A restored holder stores the recovery's end as the time of its grant. So a time in the
-- future marks a holder that was restored, and such a one keeps out other modes.
if holder and not holds then
  if mode == 'exclusive' and tonumber(held_token) >= tonumber(own_token) or mode ~= 'exclusive' and tonumber(since) > now then
    return {0}
  end
end
if marked ~= mode then
  local sharers = call('ZRANGEBYSCORE', queue, '-inf', '-1')
  for _, sharer in ipairs(marked and sharers or {}) do
    since = string.match(call('HGET', claims, sharer) or '', '^dibs1 0 0 (%d+) ')
    if since and tonumber(since) > now and -call('ZSCORE', queue, sharer) > now then
      return {0}
    end
  end
  for _, stale in ipairs(sharers) do
    call('ZREM', queue, stale)
    call('HDEL', claims, stale)
  end
end

if mode == 'exclusive' then
  call('ZREM', queue, id) -- it may be stored as the waiter that it was
  call('HDEL', claims, id)
  if (tonumber(call('GET', counter)) or 0) < tonumber(own_token) then
    call('SET', counter, own_token)
  end
  ttl = holds and math.max(ttl, call('PTTL', lock)) or ttl
  call('SET', lock, 'dibs1 ' .. id .. ' ' .. own_token .. ' ' .. recovery_end .. ' ' .. terms, 'PX', ttl)
  return {1}
end

call('HSET', claims, id, 'dibs1 0 0 ' .. recovery_end .. ' ' .. terms)
call('ZADD', queue, -math.max(deadline, now + ttl), id)
limit = marked == mode and math.min(tonumber(limit), tonumber(marked_limit)) or limit

-- The marker lasts as long as the last sharer, and the companions outlast it and every place.
local left = -call('ZRANGE', queue, '0', '0', 'WITHSCORES')[2] - now
call('SET', lock, 'dibs1 ' .. mode .. ' ' .. limit, 'PX', left)
call('PEXPIRE', queue, math.max(left, 15000) + 1000)
call('PEXPIRE', claims, math.max(left, 15000) + 1000)
return {1}
