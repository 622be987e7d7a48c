-- Releases, breaks and acquires locks: a whole batch in one run. It follows
-- common.lua and contended.lua, and itself serves the usual case, an exclusive lock
-- that nobody waits for, in as few commands as it can.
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

local may_grant, unchecked = check_precondition()
if unchecked then
  return unchecked
end

local releases = tonumber(ARGV[2])
local replies, contended = {}
local queues = call('EXISTS', unpack(KEYS, count + 1, 2 * count))

local function unqueued(i)
  return queues == 0 or queues < count and call('EXISTS', KEYS[count + i]) == 0
end

if releases > 0 then
  local values, freed, find = queues < count and call('MGET', unpack(KEYS, 1, releases)), {}, string.find
  for i = 1, releases do
    if values and values[i] and find(values[i], ARGV[2 + i], 7, true) == 7 and unqueued(i) then
      freed[#freed + 1] = KEYS[i]
      replies[i] = 1
    end
  end
  if #freed > 0 then
    call('DEL', unpack(freed))
  end
  for i = 1, releases do
    if not replies[i] then
      contended = contended or load_contended(may_grant)
      replies[i] = contended(i, ARGV[2 + i])
    end
  end
end

-- Free locks can share a token: it only has to rise for each name.
local a, shared_token, infix = 3 + releases
local has_tombstones = releases < count and call('EXISTS', tombstones) == 1
for i = releases + 1, count do
  local id, ttl, terms = ARGV[a], ARGV[a + 1], ARGV[a + 3]
  if has_tombstones and call('ZSCORE', tombstones, id) then
    replies[i] = {-1, ''}
  elseif may_grant and string.byte(terms) == 101 and unqueued(i) then -- 'e' for exclusive
    if not infix then
      read_clock()
      infix = ' ' .. draw_token() .. ' ' .. now_text .. ' '
      shared_token = tonumber(token_text)
    end
    replies[i] = call('SET', KEYS[i], 'dibs1 ' .. id .. infix .. terms, 'NX', 'PX', ttl) and shared_token
  end
  if not replies[i] then
    contended = contended or load_contended(may_grant)
    replies[i] = contended(i, id, ttl, ARGV[a + 2], terms)
  end
  a = a + 4
end

-- An ACL may deny PUBLISH, and a script does not roll back, so signals go last.
for i = 1, #signals do
  redis.pcall('PUBLISH', ARGV[1] .. string.sub(signals[i], 1, 16), signals[i])
end
return contended and refusal_of_replica(KEYS[count + 1]) or replies
