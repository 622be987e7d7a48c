-- Works out whether the node may vote.

local match, format = string.match, string.format
local LATEST_ARRIVAL = 900000 -- milliseconds; TCP gives up on a request by then
local MAX_TTL = 86400000
local RECOVERY = 15000

local time = call('TIME')
local micros = time[1] * 1000000 + time[2]
local now = math.floor(micros / 1000)

-- A call that the client gave up on must not take effect after a later one.
local failures, fence = tonumber(ARGV[3]), tonumber(call('GET', KEYS[2])) or 0
if failures < fence then
  return redis.error_reply('a later call has overtaken this one')
elseif failures > fence then
  redis.pcall('SET', KEYS[2], ARGV[3], 'PX', LATEST_ARRIVAL)
end

local fields = call('HMGET', KEYS[1], 'standing', 'epoch', 'top', 'evicted', 'replicated')
local standing, epoch = fields[1], tonumber(fields[2]) or 0
top = tonumber(fields[3]) or 0

local function put(field, text)
  call('HDEL', KEYS[1], field) -- for a full server: see primary.lua
  call('HSET', KEYS[1], field, text)
end

-- A standing is "dibs1 STATE INCARNATION SINCE RUN_ID FLOOR PEERS". During a recovery PEERS
-- ends in ",until:" and a time, which earlier releases pass over.
local function stand(state, incarnation, run, floor, peers, since)
  standing = table.concat({'dibs1', state, incarnation, format('%.0f', since or now), run, floor, peers}, ' ')
  put('standing', standing)
end

local function recovery_from(since)
  return since + RECOVERY > now and format(',until:%.0f', since + RECOVERY) or ''
end

local function parse_standing()
  return match(standing or '', '^dibs1 (%l+) (%x+) (%d+) (%S+) (%d+)')
end

local sections = {}

-- Returns a field of INFO, or nothing where that is denied.
local function info(section, field)
  sections[section] = sections[section] or redis.pcall('INFO', section)
  return type(sections[section]) == 'string' and match(sections[section], '\n' .. field .. ':([^\r]+)')
end

local function run_id()
  return info('server', 'run_id')
end

-- A server that was never a replica has forgotten nothing since it started.
local function forgot_at()
  local uptime = info('replication', 'second_repl_offset') == '-1' and tonumber(info('server', 'uptime_in_seconds') or '')
  return now - 1000 * math.max((uptime or 0) - 1, 0)
end

-- The field "replicated" reaches a replica with the standing, and has each vote there check the run_id.
local function note_replicas()
  local replicated = (info('replication', 'connected_slaves') or '0') ~= '0'
  if replicated and not fields[5] then
    put('replicated', '1')
  elseif fields[5] and not replicated then
    call('HDEL', KEYS[1], 'replicated')
  end
end

-- Returns whether the server has evicted a key within the recovery time. The field "evicted"
-- is there while it can evict: its count of such keys, then the end of that time if it is ahead.
local function note_evictions()
  local noted, deadline = match(fields[4] or '', '^(%d+) ?(%d*)')
  local can_evict = info('memory', 'maxmemory') ~= '0' and (info('memory', 'maxmemory_policy') or 'noeviction') ~= 'noeviction'
  if not noted and not can_evict then
    return false
  end
  local count = info('stats', 'evicted_keys') or noted or '0'
  deadline = count ~= noted and count ~= '0' and now + RECOVERY or tonumber(deadline or '') or 0
  local note = deadline > now and format('%s %.0f', count, deadline) or count
  if deadline <= now and info('memory', 'maxmemory') and not can_evict then
    call('HDEL', KEYS[1], 'evicted')
  elseif note ~= fields[4] then
    put('evicted', note)
  end
  return deadline > now
end

-- A server can have the script and yet another's data: a former primary that was
-- promoted again, say.
local function written_elsewhere()
  local _, _, _, last_run = parse_standing()
  return last_run ~= '-' and (run_id() or last_run) ~= last_run
end

local evicting = false

if ARGV[4] ~= '' and ARGV[4] ~= '?' then
  standing, epoch = ARGV[4], tonumber(ARGV[2])
elseif standing and sub(standing, 1, 6) ~= 'dibs1 ' then
  return {micros, standing, epoch, 0}
else
  if not standing or ARGV[#ARGV] == 'uncached' or (ARGV[4] == '?' or fields[5]) and written_elsewhere() then
    -- Its data may come from a snapshot, or from a replica that lagged.
    local run = run_id()
    local state, _, _, last_run, floor = parse_standing()
    if not run or run ~= last_run then
      local incarnation = sub(redis.sha1hex(KEYS[2] .. time[1] .. time[2]), 1, 16)
      if (state or 'blank') == 'blank' then
        stand('blank', incarnation, run or '-', floor or '0', '-')
      else
        stand('stale', incarnation, run or '-', floor, '-' .. (match(standing, ',until:%d+$') or ''), forgot_at())
      end
    end
  elseif sub(standing, 7, 12) ~= 'voting' then
    local _, incarnation, since, run, floor = parse_standing()
    if now - since > MAX_TTL then -- whatever it forgot has expired
      stand('voting', incarnation, run, floor, '-')
    end
  end
  local settled, deadline = match(standing, '^(.*),until:(%d+)$')
  if settled and tonumber(deadline) <= now then
    standing = settled
    put('standing', standing)
  end
  if ARGV[4] == '?' and info('server', 'run_id') then
    note_replicas()
  end
  if ARGV[4] == '?' or fields[4] or not fields[1] then
    evicting = note_evictions()
  end
  if tonumber(ARGV[2]) > epoch then
    epoch = tonumber(ARGV[2])
    put('epoch', ARGV[2])
  end
end
local voting = sub(standing, 7, 12) == 'voting'

local function recovering()
  return string.find(standing, ',until:', 1, true)
end

local function awaits_refill(incarnation)
  return not voting and select(2, parse_standing()) == incarnation
end

local function node_operations()
  local operations = {}

  -- Returns the highest token, after raising it to the one given.
  function operations.survey(token)
    if tonumber(token) > top then
      top = tonumber(token)
      put('top', token)
      if raised then
        raised[4] = token
      end
    end
    return top
  end

  -- Keeps other clients from refilling the node at the same time. Returns 1 or 0.
  function operations.reserve(incarnation, client, ttl)
    local holder, deadline = match(call('HGET', KEYS[1], 'turn') or '', '^(%x+) (%d+)')
    if not awaits_refill(incarnation) or holder and holder ~= client and tonumber(deadline) > now then
      return 0
    end
    put('turn', client .. format(' %.0f', now + ttl))
    return 1
  end

  -- Lets the node vote, after a recovery if the refill may have missed a lease. No token
  -- before now exceeds floor.
  function operations.admit(incarnation, floor, peers, incomplete)
    if awaits_refill(incarnation) then
      local _, _, since, run = parse_standing()
      stand('voting', incarnation, run, floor, peers .. (incomplete == '1' and recovery_from(since) or ''))
      call('HDEL', KEYS[1], 'turn')
    end
    return 1
  end

  -- Begins the recovery that a node should have had when it was admitted.
  function operations.recover(incarnation)
    local _, own, since = parse_standing()
    if voting and own == incarnation and not recovering() then
      standing = standing .. recovery_from(since)
      put('standing', standing)
    end
    return 1
  end

  return operations
end
