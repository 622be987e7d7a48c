-- Runs the operations. A free lock without waiters takes the short way.
--
--   vote: ID, TTL, token, bucket, ticket (0 if it does not wait), terms. Returns the
--     bucket's prior token if granted, or -1 less that if the claim had the vote
--     already. Otherwise {milliseconds until the obstacle expires, or -1 for a
--     foreign one; the value of an exclusive holder, or ''}.
--   release: ID. Returns 0 if the node is sure that the claim was not there.
--   renew: ID, TTL. Returns 1 if the claim has the node's vote.

local on_claims, on_records

local function slow(operation, ...)
  on_claims = on_claims or claim_operations()
  if on_claims[operation] then
    return on_claims[operation](...)
  end
  on_records = on_records or record_operations()
  return on_records[operation](queue, claims, ...)
end

local function run(operation, a, last)
  local id = ARGV[a]
  if operation == 'vote' then
    if not voting then
      return 0
    elseif ARGV[a + 2] ~= '0' and call('EXISTS', lock, queue) == 0 then
      call('SET', lock, 'dibs1 ' .. id .. ' ' .. ARGV[a + 2] .. ' ' .. now_text .. ' ' .. ARGV[last], 'PX', ARGV[a + 1])
      return count_token(ARGV[a + 3], ARGV[a + 2])
    end
  elseif operation == 'release' then
    if call('EXISTS', queue) == 0 and is_own(read_lock(), id) then
      return call('DEL', lock)
    end
  elseif operation == 'renew' and is_own(read_lock(), id) then
    return call('PEXPIRE', lock, ARGV[last])
  end
  return slow(operation, unpack(ARGV, a, last))
end

local replies, a, k = {micros, standing, epoch}, 5, 3
while ARGV[a + 1] do
  local operation, last, ok, reply = ARGV[a], a + 1 + ARGV[a + 1]
  if operation == 'survey' or operation == 'turn' or operation == 'admit' then
    ok, reply = pcall(node_operations()[operation], unpack(ARGV, a + 2, last))
  else
    lock, queue, claims, k = KEYS[k], KEYS[k + 1], KEYS[k + 2], k + 3
    ok, reply = pcall(run, operation, a + 2, last)
  end
  replies[#replies + 1] = (ok or type(reply) == 'table') and reply or {err = reply}
  a = last + 1
end

if raised and next(raised) then
  local command = {'HSET', KEYS[1]}
  for bucket, text in pairs(raised) do
    command[#command + 1] = bucket
    command[#command + 1] = bucket == 'top' and format('%.0f', top) or text
  end
  call(unpack(command))
end
-- A script does not roll back, so what may be denied comes last.
if signals then
  for _, id in ipairs(signals) do
    redis.pcall('PUBLISH', ARGV[1] .. sub(id, 1, 16), id)
  end
end
return replies
