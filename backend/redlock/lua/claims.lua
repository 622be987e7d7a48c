-- Operations on one lock. Its keys are the lock, the queue and the claims, laid out
-- as on a single server, except that a waiter's score is an arrival number that its
-- client chose, so that all nodes agree on who is next. Nobody is handed the lock.

local lock, queue, claims -- the keys of the operation under way
local signals

local function is_own(value, id)
  return value and sub(value, 1, 38) == 'dibs1 ' .. id
end

local function claim_operations()
  local MAX_PLACE_TTL = 15000
  local operations = {}
  local value, mode -- mode is nil, 'exclusive', 'shared', 'disputed' or 'foreign'

  local function has_tombstone(id)
    return call('ZSCORE', KEYS[3], id)
  end

  local function forget(id)
    call('HDEL', claims, id)
    return call('ZREM', queue, id)
  end

  local function store(id, score, text, ttl)
    call('HSET', claims, id, text)
    call('ZADD', queue, score, id)
    keep_companions(queue, claims, ttl)
  end

  -- The marker lasts as long as the last of the claims that it stands for.
  local function mark()
    local left = -(call('ZRANGE', queue, 0, 0, 'WITHSCORES')[2] or 0) - now
    if left > 0 then
      call('PEXPIRE', lock, left) -- first, since a full server allows it
      call('SET', lock, 'dibs1 ' .. mode .. ' 0', 'PX', left)
    else
      call('DEL', lock)
      mode = nil
    end
  end

  local function marked()
    return mode == 'shared' or mode == 'disputed'
  end

  local function look()
    value = read_lock(lock)
    mode = value and match(value, '^dibs1 (%l+) 0$') or nil
    if value and not marked() then
      refuse_newer(value)
      mode = match(value, '^dibs1 %x+ %d+ %d+ exclusive ') and 'exclusive' or 'foreign'
    end
    for _, id in ipairs(call('ZRANGEBYSCORE', queue, marked() and -now or '-inf', -1)) do
      forget(id)
    end
  end

  local function is_shared(terms)
    return sub(terms, 1, 1) == 's'
  end

  local function admits(terms)
    return not mode or mode == 'shared' and is_shared(terms)
  end

  local function holds(id)
    return is_own(value, id) or marked() and (tonumber(call('ZSCORE', queue, id)) or 0) < 0
  end

  local function add_marked(id, ttl, since, terms)
    store(id, -(now + ttl), 'dibs1 0 0 ' .. since .. ' ' .. terms, ttl)
    mark()
  end

  local function hold(id, ttl, token, since, terms)
    if is_shared(terms) then
      mode = 'shared'
      add_marked(id, tonumber(ttl), since, terms)
    else
      call('SET', lock, 'dibs1 ' .. id .. ' ' .. token .. ' ' .. since .. ' ' .. terms, 'PX', ttl)
      forget(id)
    end
  end

  local function vacate(id)
    if not holds(id) then
      return false
    elseif marked() then
      forget(id)
      mark()
    else
      call('DEL', lock)
      mode = nil
    end
    return true
  end

  local function take_place(id, ttl, arrival, terms)
    if arrival ~= '0' then
      ttl = math.min(tonumber(ttl), MAX_PLACE_TTL)
      store(id, arrival, format('dibs1 %.0f 0 %.0f ', now + ttl, arrival / 1000) .. terms, ttl)
    end
  end

  -- Iterates over the live waiters in order: ID, arrival number, terms, deadline.
  local function waiters()
    local rank = call('ZCOUNT', queue, '-inf', -1)
    return function()
      while true do
        local entry = call('ZRANGE', queue, rank, rank, 'WITHSCORES')
        if not entry[1] then
          return nil
        end
        local stored = call('HGET', claims, entry[1]) or ''
        refuse_newer(stored)
        local deadline, terms = match(stored, '^dibs1 (%d+) %d+ %d+ (.*)')
        if deadline and tonumber(deadline) > now then
          rank = rank + 1
          return entry[1], tonumber(entry[2]), terms, deadline
        end
        forget(entry[1])
      end
    end
  end

  -- Returns the deadline of an earlier waiter whom this claim must let pass.
  local function yields(id, arrival, terms)
    arrival = arrival == '0' and math.huge or tonumber(arrival)
    for other, other_arrival, other_terms, deadline in waiters() do
      if other == id or other_arrival > arrival then
        return nil
      elseif not (is_shared(terms) and is_shared(other_terms)) then
        return deadline
      end
    end
  end

  -- Signals the waiters who would get this node's vote, up to the one given.
  local function wake(up_to)
    if mode and mode ~= 'shared' then
      return
    end
    for id, _, terms in waiters() do
      if id == up_to or not admits(terms) then
        return
      end
      signals = signals or {}
      signals[#signals + 1] = id
      if not is_shared(terms) then
        return
      end
      mode = 'shared'
    end
  end

  function operations.vote(id, ttl, token, bucket, since, arrival, terms)
    if has_tombstone(id) then
      return {-1, ''}
    end
    look()
    local kept = mode ~= 'disputed' and holds(id)
    local deadline = not kept and admits(terms) and yields(id, arrival, terms)
    if kept or admits(terms) and not deadline then
      hold(id, ttl, token, since, terms)
      local prior = is_shared(terms) and 0 or count_token(bucket, token)
      return kept and -1 - prior or prior
    end
    vacate(id)
    take_place(id, ttl, arrival, terms)
    if mode == 'foreign' then
      return {-1, ''}
    end
    return {deadline and deadline - now or math.max(call('PTTL', lock), 1), mode == 'exclusive' and value or ''}
  end

  -- Turns a vote that made no majority back into a place.
  function operations.undo(id, ttl, arrival, terms)
    look()
    if vacate(id) then
      pcall(take_place, id, ttl, arrival, terms)
      -- A reader does not wake other readers, or they would wake each other for ever.
      local _, _, first_terms = waiters()()
      if first_terms and not (is_shared(terms) and is_shared(first_terms)) then
        wake(id)
      end
    end
    return 1
  end

  function operations.release(id)
    look()
    local found = vacate(id) or forget(id) == 1
    pcall(wake) -- the release stands; a waiter's own call will say what is wrong
    return (found or not voting) and 1 or 0
  end

  function operations.bury(id)
    leave_tombstone(KEYS[3], id, now)
    return operations.release(id)
  end

  function operations.evict(id)
    look()
    local found = vacate(id)
    pcall(wake)
    return found and 1 or 0
  end

  function operations.renew(id, ttl)
    look()
    if not holds(id) then
      return 0
    elseif mode == 'exclusive' then
      return call('PEXPIRE', lock, ttl)
    end
    call('PEXPIRE', lock, math.max(tonumber(ttl), call('PTTL', lock)))
    add_marked(id, tonumber(ttl), match(call('HGET', claims, id), '^dibs1 0 0 (%d+) (.*)'))
    return mode == 'shared' and 1 or 0
  end

  -- Votes for a claim that holds a majority, whoever waits.
  function operations.restore(id, ttl, token, age, terms)
    look()
    if voting and mode == 'disputed' and holds(id) and call('ZCOUNT', queue, '-inf', -1) == 1 then
      vacate(id)
    end
    if voting and admits(terms) and not has_tombstone(id) then
      hold(id, ttl, token, format('%.0f', now - age), terms)
    end
    return 1
  end

  -- Takes a holder's own word for its lease, if the node may have forgotten that. An
  -- exclusive holder displaces an earlier one. Returns 1 if the claim has the node's vote.
  function operations.reinstate(id, ttl, token, bucket, age, terms)
    look()
    if mode ~= 'disputed' and holds(id) then
      local left = mode == 'exclusive' and call('PTTL', lock) or -call('ZSCORE', queue, id) - now
      return left < tonumber(ttl) and operations.renew(id, ttl) or 1 -- it may have forgotten a renewal
    end
    local displaces = mode == 'exclusive' and tonumber(match(value, '^dibs1 %x+ (%d+)')) < tonumber(token)
    if not (voting and (recovering() or evicting) and (admits(terms) or displaces)) or has_tombstone(id) then
      return 0
    end
    hold(id, ttl, token, format('%.0f', now - age), terms)
    count_token(bucket, token)
    return 1
  end

  -- Tells a node that is being refilled of a claim that may be valid. Claims that
  -- conflict are all kept, and the node votes for none until they are gone.
  function operations.copy(incarnation, id, ttl, token, age, terms)
    look()
    if not awaits_refill(incarnation) then
      return 0
    elseif mode == 'foreign' then -- the foreign lock may expire before the claim, and free the vote
      error(format('%q holds something that dibs did not write, in the way of a lease', lock), 0)
    end
    local since = format('%.0f', now - age)
    if admits(terms) or is_own(value, id) then
      hold(id, ttl, token, since, terms)
      return 1
    end
    if mode == 'exclusive' then
      local other, other_since, other_terms = match(value, '^dibs1 (%x+) %d+ (%d+) (.*)')
      mode = 'disputed'
      add_marked(other, math.max(call('PTTL', lock), 1), other_since, other_terms)
    end
    mode = 'disputed'
    add_marked(id, tonumber(ttl), since, terms)
    return 1
  end

  -- Takes back a copy, or clears away what an old snapshot held.
  function operations.drop(incarnation, id)
    look()
    return awaits_refill(incarnation) and vacate(id) and 1 or 0
  end

  return operations
end
