-- Keeps a script from granting on a server that has changed since its client checked
-- it. It follows process.lua, and has to build the fingerprint as precondition.go does.
--
-- KEYS, last: the mark. In a cluster that is in another slot, and its name is the
--       last but one of ARGV.
-- ARGV, last: '+' to grant, '-' not to, or '?' if the client has checked nothing; or
--       else the fingerprints that it has checked, after four letters, each '-' if unused:
--       'r' (replication ID) or 'p' (process ID), 'e' (evictions), 's' (settings), 'c' (cluster).
-- Returns whether locks may be granted, and the error for the whole script, if any.

local function check_precondition()
  local expected, find = ARGV[#ARGV], string.find
  local identity, evictions, settings, cluster = string.byte(expected, 1, 4)
  if not evictions then
    return expected == '+', expected == '?' and {err = 'DIBSCHECK the server has not been checked'}
  end

  local function field(info, name)
    local _, colon = find(type(info) == 'string' and info or '', name, 1, true)
    return colon and string.sub(info, colon + 1, find(info, '\r', colon, true) - 1) or ''
  end

  local replication = identity == 114 and redis.pcall('INFO', 'replication') -- 'r'
  local fingerprint = replication and field(replication, '\nmaster_replid:') or identity == 112 and process_id() or '' -- 'p'
  if evictions == 101 then -- 'e'
    fingerprint = fingerprint .. ',' .. field(redis.pcall('INFO', 'stats'), '\nevicted_keys:')
  end
  if settings == 115 then -- 's'
    local memory = redis.pcall('INFO', 'memory')
    fingerprint = fingerprint .. ',' .. field(memory, '\nmaxmemory:') .. ',' .. field(memory, '\nmaxmemory_policy:') ..
      ',' .. field(replication, '\nconnected_slaves:')
  end

  local mark = redis.pcall('GETRANGE', cluster == 99 and ARGV[#ARGV - 1] or KEYS[#KEYS], '0', '47') -- 'c'
  if type(mark) ~= 'string' or mark == '' then
    mark = cluster == 99 and '' or '-' -- a shard's mark may have left with its slot
  end
  if find(expected, '<' .. fingerprint .. '>' .. mark, 5, true) then
    return true
  end
  return false, {err = 'DIBSCHECK the server has changed since it was checked'}
end
