-- Operations on the result of a run. The node is an acceptor in single-decree Paxos,
-- with the runner's token as the ballot. The keys are the lock, the result and the
-- promise. A result is "dibs1 ID BALLOT ACCEPTED VALUE", a promise "dibs1 BALLOT".

local function record_operations()
  local operations = {}

  local function ballot_in(key, pattern)
    local head = call('GETRANGE', key, 0, 63)
    refuse_newer(head)
    return tonumber(match(head, pattern)) or 0
  end

  local function accepted_ballot(result)
    return ballot_in(result, '^dibs1 %x+ (%d+)')
  end

  local function promised_ballot(promise)
    return ballot_in(promise, '^dibs1 (%d+)')
  end

  local function heeds(result, promise, id, ballot)
    return voting and is_own(read_lock(lock), id) and
      tonumber(ballot) >= math.max(accepted_ballot(result), promised_ballot(promise))
  end

  local function bar_below(result, promise, ballot)
    if accepted_ballot(result) < tonumber(ballot) then
      call('DEL', promise) -- for a full server: see primary.lua
      call('SET', promise, 'dibs1 ' .. ballot, 'PX', LATEST_ARRIVAL)
    end
  end

  -- Returns the result or '', its PTTL, the promised ballot or 0, and 0.
  function operations.recall(result, promise)
    return {call('GET', result) or '', call('PTTL', result), promised_ballot(promise), 0}
  end

  -- As recall, but ends in 1 if the claim holds the lock and earlier ones are now barred.
  function operations.prepare(result, promise, id, ballot)
    local reply = operations.recall(result, promise)
    if heeds(result, promise, id, ballot) then
      bar_below(result, promise, ballot)
      reply[4] = 1
    end
    return reply
  end

  -- A promise from another epoch may have been forgotten by the node that gave it.
  function operations.accept(result, promise, id, ballot, prepared_in, stored, keep)
    if tonumber(prepared_in) ~= epoch or not heeds(result, promise, id, ballot) then
      return 0
    end
    call('DEL', promise) -- first, for a full server
    call('SET', result, stored, 'PX', keep)
    return 1
  end

  -- Removes a result that the client has seen, unless its runner is still writing it.
  -- chosen is a ballot and a runner: under one ballot a holder may replace a result.
  function operations.forget(result, _, latest, chosen)
    local ballot, runner = accepted_ballot(result), match(call('GETRANGE', result, 0, 63), '^dibs1 (%x+)')
    local chosen_ballot, chosen_runner = match(chosen, '^(%d+) (%x*)')
    if ballot == tonumber(chosen_ballot) and runner ~= chosen_runner then
      return 1
    end
    if runner and (ballot <= tonumber(chosen_ballot) or ballot <= tonumber(latest) and not is_own(read_lock(lock), runner)) then
      call('DEL', result)
    end
    return 1
  end

  -- Tells a node that is being refilled of a result.
  function operations.learn(result, _, incarnation, ballot, stored, keep)
    if awaits_refill(incarnation) and tonumber(ballot) >= accepted_ballot(result) then
      call('SET', result, stored, 'PX', keep)
    end
    return 1
  end

  -- Tells a node that is being refilled of a promise that it may have given.
  function operations.remind(result, promise, incarnation, ballot)
    if awaits_refill(incarnation) and tonumber(ballot) > promised_ballot(promise) then
      bar_below(result, promise, ballot)
    end
    return 1
  end

  return operations
end
