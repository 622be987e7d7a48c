-- The script that a node runs is fast_path.lua, node.lua, claims.lua, records.lua and
-- batch.lua, joined. This part serves exclusive locks that nobody contends for, and
-- ends the run if that is all there is: Lua makes its closures anew on each run.
--
-- KEYS: the node's hash, the client's fence and its tombstones; then three for each operation on a name.
-- ARGV: the prefix of the clients' channels; the client's epoch; its count of failed
--   calls; the node's standing if the hash is on another shard, '?' to have it
--   checked against the server's run_id, or else ''; then for each operation its name,
--   the number of its arguments, and those; and last 'uncached' if the server did not
--   have this script.
-- Returns the time in microseconds (or 0), the standing (or 0 after releases alone),
--   the epoch, 1 if the node has lately evicted keys, and for each operation its result or an error.
--
--   vote: ID, TTL, token, bucket, time, arrival number (0 if it does not wait), terms, 1 if
--     eviction is allowed. Returns 0 from a node that has no vote or abstains. If
--     granted, returns a number that no earlier token in the bucket exceeds, or -1 less
--     that if the claim had the vote already. Otherwise {milliseconds until the obstacle
--     expires, or -1 for a foreign one; the value of an exclusive holder, or ''}.
--   release: ID. Returns 0 if the node is sure that the claim was not there.
--   bury: ID. As release, and leaves a tombstone.
--   renew: ID, TTL. Returns 1 if the claim has the node's vote.

local call, sub = redis.call, string.sub
local replies, a, k = {0, 0, 0, 0}, 5, 4 -- a and k point at the next operation

-- Tokens are counted in buckets, so that clients on other names seldom get in each
-- other's way. top is the highest of all. raised is the command that stores them.
local top, raised

local function count_token(bucket, text)
  local token, prior = tonumber(text), top
  raised = raised or {'HSET', KEYS[1], 'top', string.format('%.0f', top)}
  if token > top then
    top, raised[4] = token, text
  else
    prior = tonumber(raised[bucket] or call('HGET', KEYS[1], bucket)) or 0
  end
  if token > prior then
    local length = #raised
    raised[length + 1], raised[length + 2], raised[bucket] = bucket, text, text
  end
  return prior
end

-- Returns nil, having changed nothing, unless the operation is a simple one.
local function fast_path(operation, at, lock, queue, fence)
  if operation == 'vote' then
    if ARGV[at + 2] ~= '0' and call('EXISTS', lock, queue, KEYS[3], fence or queue) == 0 then
      call('SET', lock, 'dibs1 ' .. ARGV[at] .. ' ' .. ARGV[at + 2] .. ' ' .. ARGV[at + 4] .. ' ' .. ARGV[at + 6], 'PX', ARGV[at + 1])
      return count_token(ARGV[at + 3], ARGV[at + 2])
    end
  elseif operation == 'release' then
    if call('GETRANGE', lock, '0', '37') == 'dibs1 ' .. ARGV[at] and call('EXISTS', queue) == 0 then
      return call('DEL', lock)
    end
  elseif operation == 'renew' and top and call('GETRANGE', lock, '0', '37') == 'dibs1 ' .. ARGV[at] then
    return call('PEXPIRE', lock, ARGV[at + 1])
  end
end

local function info_has(section, line)
  local info = redis.pcall('INFO', section)
  return type(info) == 'string' and string.find(info, '\n' .. line .. '\r', 1, true)
end

if ARGV[3] == '0' and ARGV[4] == '' and ARGV[#ARGV] ~= 'uncached' then
  while ARGV[a] == 'vote' or ARGV[a] == 'release' do
    if ARGV[a] == 'vote' and not top then
      local fields = call('HMGET', KEYS[1], 'standing', 'epoch', 'top', 'evicted', 'replicated')
      if fields[2] ~= ARGV[2] or sub(fields[1] or '', 1, 13) ~= 'dibs1 voting ' or string.find(fields[1], ',until:', 1, true) then
        break
      end
      -- Only a node that can evict, or that has a replica, pays for these.
      if fields[4] and not info_has('stats', 'evicted_keys:' .. fields[4]) then
        break
      end
      if fields[5] and not info_has('server', 'run_id:' .. string.match(fields[1], '^%S+ %S+ %S+ %S+ (%S+)')) then
        break
      end
      replies[2], replies[3], top = fields[1], tonumber(fields[2]), tonumber(fields[3]) or 0
    end
    local ok, reply = pcall(fast_path, ARGV[a], a + 2, KEYS[k], KEYS[k + 1], KEYS[2])
    if not (ok and reply) then
      break
    end
    replies[#replies + 1], a, k = reply, a + 2 + ARGV[a + 1], k + 3
  end
  if raised then
    call(unpack(raised))
    raised = nil
  end
  if a > 5 and not ARGV[a] then
    return replies
  end
end
