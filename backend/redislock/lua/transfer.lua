-- Gives a holder another ID, as lockstate's Transfer does. It follows common.lua.
--
-- KEYS: the lock, its queue, its claims, the token counter, the client's tombstones;
--       then those of precondition.lua.
-- ARGV: the holder's ID, the new one, the TTL in milliseconds, and the new terms for
--       a take-over, or else ''; then those of precondition.lua.
-- Returns {the token} (0 unless exclusive), or {-1} if neither ID holds the lock.

local may_grant, unchecked = check_precondition()
if unchecked then
  return unchecked
end

local lock, queue, claims = KEYS[1], KEYS[2], KEYS[3]
local from, id, ttl, terms = ARGV[1], ARGV[2], tonumber(ARGV[3]), ARGV[4]
if not may_grant then
  from = id -- so that only a replay succeeds
end
read_clock()
local now = tonumber(now_text)

local value = redis.pcall('GET', lock)
if type(value) == 'table' and not string.find(value.err, 'WRONGTYPE', 1, true) then
  return value
end
value = type(value) == 'string' and not call('ZSCORE', tombstones, id) and value or ''
local version = string.match(value, '^dibs(%d+) ')
if version and version ~= '1' then
  return {{err = 'DIBSFORMAT ' .. version}}
end

local holder, held_token, rest = string.match(value, '^dibs1 (%x+) (%d+) (.*)')
if holder == from and from ~= id then
  if terms ~= '' then
    held_token, rest = draw_token(), now_text .. ' ' .. terms
  end
  call('SET', lock, 'dibs1 ' .. id .. ' ' .. held_token .. ' ' .. rest, 'PX', ttl)
  return {tonumber(held_token)}
elseif holder == id then
  call('PEXPIRE', lock, math.max(ttl, call('PTTL', lock))) -- it has to write, or a WAIT would not cover it
  return {tonumber(held_token)}
end

local function deadline_of(sharer)
  local deadline = -(call('ZSCORE', queue, sharer) or 0)
  return deadline > now and deadline
end

local marker = string.sub(value, 1, 13)
local deadline = (marker == 'dibs1 shared ' or marker == 'dibs1 permit ') and (deadline_of(id) or deadline_of(from) and now + ttl)
if not deadline then
  return refusal_of_replica(queue) or {-1}
end
deadline = math.max(deadline, now + ttl)
if from ~= id and deadline_of(from) then
  call('HSET', claims, id, terms ~= '' and 'dibs1 0 0 ' .. now_text .. ' ' .. terms or call('HGET', claims, from))
  call('ZADD', queue, -deadline, id) -- first, or the keys would be made anew, with no expiry
  call('HDEL', claims, from)
  call('ZREM', queue, from)
else
  call('ZADD', queue, -deadline, id)
end

-- The marker lasts as long as the last sharer, and the companions outlast it and every place.
local left = -call('ZRANGE', queue, '0', '0', 'WITHSCORES')[2] - now
call('PEXPIRE', lock, left)
call('PEXPIRE', queue, math.max(left, 15000) + 1000)
call('PEXPIRE', claims, math.max(left, 15000) + 1000)
return {0}
