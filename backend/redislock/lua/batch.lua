-- Releases, breaks and acquires locks: a whole batch in one run. This is the general path, for the
-- ops that fast_path.lua has left. It follows common.lua. Its rules are those of package lockstate,
-- which a property test holds it to.
--
-- KEYS: each op's lock, then their queues, then their claims, then the token counter,
--       and the client's tombstones, unless no op needs them; then those of precondition.lua.
-- ARGV: the prefix of the clients' channels, and the number of releases;
--       for each release its ID, with a '!' before it to break a holder only,
--       or a '?' to leave a tombstone;
--       for each acquire its ID, TTL in milliseconds, sent ('' not to wait) and terms;
--       then those of precondition.lua.
-- Returns for each op an error, or
--   release: 1 if the claim was there, or else 0;
--   acquire: the token if granted (0 unless exclusive), or else {milliseconds until a
--            holder expires, or -1 if foreign or never; an exclusive holder's value, or ''}.

if may_grant == nil then
  may_grant, unchecked = check_precondition()
  if unchecked then
    return unchecked
  end
end

local match = string.match
local lock, queue, claims -- the keys of the op under way
local value, mode, limit  -- what its lock key holds; mode is nil while it is free
read_clock()
local now = tonumber(now_text)

local function holds_exclusively(id)
  return value and string.find(value, id, 7, true) == 7
end

local function forget(id)
  call('ZREM', queue, id)
  call('HDEL', claims, id)
end

-- Returns deadline (0 for a sharer), sent, and the rest: since and terms.
local function read_claim(id)
  local stored = call('HGET', claims, id)
  if stored then
    local deadline, sent, rest = match(stored, '^dibs1 (%d+) (%d+) (.*)')
    if not deadline then
      refuse_newer(stored)
    end
    return tonumber(deadline), sent, rest
  end
end

local function drop_sharers(from_score)
  local ids = call('ZRANGEBYSCORE', queue, from_score, '-1')
  for _, id in ipairs(ids) do
    forget(id)
  end
  return #ids > 0
end

-- The marker lasts as long as the last sharer.
local function mark_sharers()
  local deadline = -(call('ZRANGE', queue, '0', '0', 'WITHSCORES')[2] or 0)
  if deadline > now then
    call('SET', lock, 'dibs1 ' .. mode .. ' ' .. limit, 'PX', deadline - now)
  else
    call('DEL', lock)
    mode = nil
  end
end

local function classify()
  if not value then
    mode = nil
    drop_sharers('-inf') -- their marker expired or was deleted
    return
  end
  mode, limit = match(value, '^dibs1 (%l+) (%d+)$')
  if mode then
    limit = tonumber(limit)
    if drop_sharers(-now) then
      mark_sharers()
    end
  elseif sub(value, 1, 6) == 'dibs1 ' then
    mode = 'exclusive'
  else
    refuse_newer(value)
    mode = 'foreign'
  end
end

local function admits(terms)
  if not mode then
    return true
  elseif mode ~= 'shared' and mode ~= 'permit' or sub(terms, 1, #mode) ~= mode then
    return false
  elseif mode == 'shared' then
    return true
  end
  local held = call('ZCOUNT', queue, '-inf', '-1')
  if held >= tonumber(match(terms, '%d+')) then
    return false
  end
  if held >= limit then -- the marker may still have the limit of a holder that left
    limit = math.huge
    for _, id in ipairs(call('ZRANGEBYSCORE', queue, '-inf', '-1')) do
      local _, _, rest = read_claim(id)
      limit = math.min(limit, tonumber(match(rest or '', ' permit (%d+)')) or 1)
    end
  end
  return held < limit
end

local function hold(id, ttl, terms)
  local wanted, wanted_limit = match(terms, '^(%l+) (%d+)')
  if wanted == 'exclusive' then
    value = 'dibs1 ' .. id .. ' ' .. draw_token() .. ' ' .. now_text .. ' ' .. terms
    call('SET', lock, value, 'PX', ttl)
    mode = wanted
    return tonumber(token_text)
  end
  limit = math.min(mode and limit or math.huge, tonumber(wanted_limit))
  mode = wanted
  call('HSET', claims, id, 'dibs1 0 0 ' .. now_text .. ' ' .. terms)
  call('ZADD', queue, -(now + ttl), id)
  keep_companions(queue, claims, ttl)
  mark_sharers()
  return 0
end

-- Hands the lock to the waiters who can have it, each until the deadline of its
-- place. Returns whether anyone is left waiting, or nil if it did not look.
local function hand_on(caller)
  while may_grant and mode ~= 'exclusive' and mode ~= 'foreign' do
    local id = call('ZRANGEBYSCORE', queue, '1', '+inf', 'LIMIT', '0', '1')[1]
    if not id then
      return false
    end
    local deadline, sent, rest = read_claim(id)
    local terms = deadline and deadline > now and match(rest, ' (.*)')
    if terms and not admits(terms) then
      return true
    end
    forget(id)
    if terms then
      local granted = hold(id, deadline - now, terms)
      if id ~= caller then
        signals[#signals + 1] = id .. ' ' .. (granted == 0 and '0' or token_text) .. ' ' .. sent
      end
    end
  end
end

local function obstacle()
  if mode == 'foreign' then
    return {-1, ''}
  elseif mode == 'exclusive' then
    return {call('PTTL', lock), value}
  end
  local first = call('ZREVRANGEBYSCORE', queue, '-1', '-inf', 'WITHSCORES', 'LIMIT', '0', '1')[2]
  return {first and -first - now or call('PTTL', lock), ''}
end

-- A waiter's score need only exceed those that are in the queue now.
local function enqueue(id)
  local last = tonumber(call('ZRANGE', queue, '-1', '-1', 'WITHSCORES')[2]) or 0
  call('ZADD', queue, math.max(last, 0) + 1, id)
end

-- Under a lock that is held for months, dead waiters never reach the head.
local function sweep_ahead(id)
  for _, ahead in ipairs(call('ZREVRANGEBYSCORE', queue, '(' .. (call('ZSCORE', queue, id) or 0), '1', 'LIMIT', '0', '8')) do
    if (read_claim(ahead) or 0) > now then
      return
    end
    forget(ahead)
  end
end

local function acquire(id, ttl, sent, terms)
  if call('ZSCORE', tombstones, id) then
    return {-1, ''}
  end
  value = read_lock(lock)
  classify()
  local others_wait = hand_on(id)
  if mode == 'exclusive' and holds_exclusively(id) then
    call('PEXPIRE', lock, ttl)
    return tonumber(match(value, '%d+', 39))
  end
  ttl = tonumber(ttl)
  local deadline, _, rest = read_claim(id)
  if deadline == 0 and (mode == 'shared' or mode == 'permit') then
    call('ZADD', queue, -(now + ttl), id)
    keep_companions(queue, claims, ttl)
    mark_sharers()
    return 0
  end
  if others_wait == false and admits(terms) then
    return hold(id, ttl, terms)
  end
  local placed = deadline and deadline > now
  if placed or sent ~= '' then
    ttl = math.min(ttl, 15000) -- the most that a place lasts
    call('HSET', claims, id, string.format('dibs1 %.0f ', now + ttl) .. (sent == '' and '0' or sent) .. ' ' .. (placed and rest or now_text .. ' ' .. terms))
    if placed then
      sweep_ahead(id)
    else
      enqueue(id)
    end
    keep_companions(queue, claims, ttl)
  end
  return obstacle()
end

local function release(id)
  local breaks, in_doubt = sub(id, 1, 1) == '!', sub(id, 1, 1) == '?'
  if breaks or in_doubt then
    id = sub(id, 2)
  end
  if in_doubt then
    leave_tombstone(tombstones, id, now)
  end
  value = read_lock(lock)
  if holds_exclusively(id) then
    call('DEL', lock)
    mode = nil
    pcall(hand_on) -- the release stands; a waiter's own call will say what is wrong
    return 1
  end
  classify()
  local deadline = read_claim(id)
  local holds = deadline == 0 and (mode == 'shared' or mode == 'permit')
  if breaks and not holds then
    return 0
  end
  if deadline then
    forget(id)
  end
  if holds then
    mark_sharers()
  end
  hand_on()
  return (holds or deadline and deadline > now) and 1 or 0
end

for i = 1, count do
  if not replies[i] then
    lock, queue, claims = KEYS[i], KEYS[count + i], KEYS[2 * count + i]
    local a, ok, reply = 4 * i - 3 * releases - 1
    if i <= releases then
      ok, reply = pcall(release, ARGV[2 + i])
    else
      ok, reply = pcall(acquire, unpack(ARGV, a, a + 3))
    end
    replies[i] = (ok or type(reply) == 'table') and reply or {err = reply}
  end
end

-- An ACL may deny PUBLISH, and a script does not roll back, so signals go last.
for i = 1, #signals do
  redis.pcall('PUBLISH', ARGV[1] .. sub(signals[i], 1, 16), signals[i])
end
return refusal_of_replica(KEYS[count + 1]) or replies
