-- The script that a node runs is node.lua, claims.lua, records.lua and step.lua,
-- joined. This part works out whether the node may vote.
--
-- KEYS: the node's hash, the client's fence; then three for each operation on a name.
-- ARGV: the prefix of the clients' channels; the client's epoch; its count of failed
--   calls; the node's standing if the hash is on another shard, or else ''; then for
--   each operation its name, the number of its arguments, and those; and last
--   'uncached' if the server did not have this script.
-- Returns the time in microseconds, the standing, the epoch, and for each operation
--   its result or an error.

local call, sub, match, format = redis.call, string.sub, string.match, string.format
local LATEST_ARRIVAL = 900000 -- milliseconds; TCP gives up on a request by then
local MAX_TTL = 86400000

local time = call('TIME')
local micros = time[1] * 1000000 + time[2]
local now = math.floor(micros / 1000)
local now_text = format('%.0f', now)

-- A call that the client gave up on must not take effect after a later one.
local failures, fence = tonumber(ARGV[3]), tonumber(call('GET', KEYS[2])) or 0
if failures < fence then
  return redis.error_reply('a later call has overtaken this one')
elseif failures > fence then
  redis.pcall('SET', KEYS[2], ARGV[3], 'PX', LATEST_ARRIVAL)
end

local fields = call('HMGET', KEYS[1], 'standing', 'epoch', 'top')
local standing, epoch, top = fields[1], tonumber(fields[2]) or 0, tonumber(fields[3]) or 0

local function put(field, text)
  call('HDEL', KEYS[1], field) -- a full server allows this, and then whatever follows
  call('HSET', KEYS[1], field, text)
end

-- A standing is "dibs1 STATE INCARNATION SINCE RUN_ID FLOOR PEERS".
local function stand(state, incarnation, run, floor, peers)
  standing = table.concat({'dibs1', state, incarnation, now_text, run, floor, peers}, ' ')
  put('standing', standing)
end

local function parse_standing()
  return match(standing or '', '^dibs1 (%l+) (%x+) (%d+) (%S+) (%d+)')
end

if ARGV[4] ~= '' then
  standing, epoch = ARGV[4], tonumber(ARGV[2])
elseif standing and sub(standing, 1, 6) ~= 'dibs1 ' then
  return {micros, standing, epoch}
else
  if not standing or ARGV[#ARGV] == 'uncached' then
    -- Its data may come from a snapshot, or from a replica that lagged.
    local info = redis.pcall('INFO', 'server')
    local run = type(info) == 'string' and match(info, 'run_id:(%x+)')
    local state, _, _, last_run, floor = parse_standing()
    if not run or run ~= last_run then
      local incarnation = sub(redis.sha1hex(KEYS[2] .. time[1] .. time[2]), 1, 16)
      stand((state or 'blank') == 'blank' and 'blank' or 'stale', incarnation, run or '-', floor or '0', '-')
    end
  elseif sub(standing, 7, 12) ~= 'voting' then
    local _, incarnation, since, run, floor = parse_standing()
    if now - since > MAX_TTL then -- whatever it forgot has expired
      stand('voting', incarnation, run, floor, '-')
    end
  end
  if tonumber(ARGV[2]) > epoch then
    epoch = tonumber(ARGV[2])
    put('epoch', ARGV[2])
  end
end
local voting = sub(standing, 7, 12) == 'voting'

-- Tokens are counted in buckets, so that clients on other names seldom get in
-- each other's way. top is the highest of all. step.lua writes them at its end.
local raised

-- Returns a number that no earlier token in the bucket exceeds.
local function count_token(bucket, text)
  local token, prior = tonumber(text), top
  raised = raised or {}
  if token > top then
    top, raised.top = token, text
  else
    prior = tonumber(raised[bucket] or call('HGET', KEYS[1], bucket)) or 0
  end
  if token > prior then
    raised[bucket] = text
  end
  return prior
end

local function awaits_refill(incarnation)
  return not voting and select(2, parse_standing()) == incarnation
end

-- Lua makes its closures anew on each run, so the rarer ones are made on demand.
local function node_operations()
  local operations = {}

  -- Returns the highest token, after raising it to the one given.
  function operations.survey(token)
    if tonumber(token) > top then
      top = tonumber(token)
      put('top', token)
    end
    return top
  end

  -- Keeps other clients from refilling the node at the same time. Returns 1 or 0.
  function operations.turn(incarnation, client, ttl)
    local holder, deadline = match(call('HGET', KEYS[1], 'turn') or '', '^(%x+) (%d+)')
    if not awaits_refill(incarnation) or holder and holder ~= client and tonumber(deadline) > now then
      return 0
    end
    put('turn', client .. format(' %.0f', now + ttl))
    return 1
  end

  -- Lets the node vote. No token before now exceeds floor.
  function operations.admit(incarnation, floor, peers)
    if awaits_refill(incarnation) then
      local _, _, _, run = parse_standing()
      stand('voting', incarnation, run, floor, peers)
      call('HDEL', KEYS[1], 'turn')
    end
    return 1
  end

  return operations
end
