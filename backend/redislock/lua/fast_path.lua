-- The fast path ahead of batch.lua, which describes the arguments. It serves exclusive claims in as
-- few commands as it can, and ends the run if that is all there is: most of a script's time goes to
-- Lua's allocations, and the general path makes many closures. It changes nothing for an op
-- that it leaves without a reply.

local call, find, sub = redis.call, string.find, string.sub
local count, releases = math.floor((#KEYS - 1) / 3), tonumber(ARGV[2])
local replies, left = {}, count
local queues = call('EXISTS', unpack(KEYS, count + 1, 2 * count))

local may_grant, unchecked
if count > 1 or releases == 0 or queues > 0 then -- a lone release that hands nothing on needs no check
  may_grant, unchecked = check_precondition()
  if unchecked then
    return unchecked
  end
end

local function clock() -- in microseconds and in milliseconds
  local time = call('TIME')
  local micros = #time[2] == 6 and time[1] .. time[2] or time[1] .. sub('00000' .. time[2], -6)
  return micros, sub(micros, 1, -4)
end

-- Locks that nobody waits for. Those that are granted share a token: it only has to rise for each name.
if queues < count then
  local values, freed = releases > 0 and call('MGET', unpack(KEYS, 1, releases)), {}
  for i = 1, releases do
    if values[i] and find(values[i], ARGV[2 + i], 7, true) == 7 and (queues == 0 or call('EXISTS', KEYS[count + i]) == 0) then
      freed[#freed + 1], replies[i], left = KEYS[i], 1, left - 1
    end
  end
  if freed[1] then
    call('DEL', unpack(freed))
  end

  local grants = releases < count and may_grant and #freed == releases -- all releases go first, for a full server
  local tombstones, token, infix = grants and call('EXISTS', KEYS[3 * count + 2]) == 1 and KEYS[3 * count + 2]
  for i = releases + 1, grants and count or 0 do
    local a = 4 * i - 3 * releases - 1
    local exclusive = string.byte(ARGV[a + 3]) == 101 -- 'e'
    if exclusive and (queues == 0 or call('EXISTS', KEYS[count + i]) == 0) and not (tombstones and call('ZSCORE', tombstones, ARGV[a])) then
      if not token then
        local micros, now = clock()
        token = next_token(KEYS[3 * count + 1], micros)
        infix = ' ' .. token .. ' ' .. now .. ' '
      end
      if call('SET', KEYS[i], 'dibs1 ' .. ARGV[a] .. infix .. ARGV[a + 3], 'NX', 'PX', ARGV[a + 1]) then
        replies[i], left = token, left - 1
      end
    end
  end
  if left == 0 then
    return replies
  end
end

-- A single claim that joins the queue of an exclusive holder, or hands the lock to an exclusive waiter.
local held = count == 1 and may_grant and redis.pcall('GET', KEYS[1])
if type(held) == 'string' and find(held, '^dibs1 %x+ %d+ ') then
  local lock, queue, claims, id, ttl, sent, terms = KEYS[1], KEYS[2], KEYS[3], ARGV[3], ARGV[4], ARGV[5], ARGV[6]
  local holds = find(held, id, 7, true) == 7
  if releases == 0 and not holds and sent ~= '' and string.byte(terms) == 101 and not call('ZSCORE', KEYS[5], id) then
    local _, now = clock()
    ttl = math.min(tonumber(ttl), 15000)
    if call('HSETNX', claims, id, string.format('dibs1 %.0f %s %s ', now + ttl, sent, now) .. terms) == 1 then
      local last = call('ZRANGE', queue, '-1', '-1', 'WITHSCORES')[2]
      call('ZADD', queue, last and math.max(tonumber(last), 0) + 1 or '1', id)
      if not last or call('PTTL', queue) < ttl then
        call('PEXPIRE', queue, ttl + 1000)
        call('PEXPIRE', claims, ttl + 1000)
      end
      return {{call('PTTL', lock), held}}
    end
  elseif releases == 1 and holds then
    local successor, deadline = call('ZRANGE', queue, '0', '0')[1]
    deadline, sent, terms = string.match(call('HGET', claims, successor) or '', '^dibs1 (%d+) (%d+) %d+ (exclusive .*)')
    local micros, now = clock()
    if terms and deadline - now > 0 then
      call('ZREM', queue, successor) -- removals go first, for a full server: see primary.lua
      call('HDEL', claims, successor)
      local token = next_token(KEYS[4], micros)
      call('SET', lock, 'dibs1 ' .. successor .. ' ' .. token .. ' ' .. now .. ' ' .. terms, 'PX', deadline - now)
      redis.pcall('PUBLISH', ARGV[1] .. sub(successor, 1, 16), successor .. ' ' .. token .. ' ' .. sent)
      return {1}
    end
  end
end
