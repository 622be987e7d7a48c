-- Runs the operations that fast_path.lua left.

local on_claims, on_records

local function run(operation, first, last)
  if operation == 'survey' or operation == 'reserve' or operation == 'admit' or operation == 'recover' then
    return node_operations()[operation](unpack(ARGV, first, last))
  end
  lock, queue, claims, k = KEYS[k], KEYS[k + 1], KEYS[k + 2], k + 3
  if operation == 'vote' and (not voting or recovering() or evicting and ARGV[last] ~= '1') then
    return 0
  end
  local ok, reply = pcall(fast_path, operation, first, lock, queue)
  if ok and reply then
    return reply
  end
  on_claims = on_claims or claim_operations()
  if on_claims[operation] then
    return on_claims[operation](unpack(ARGV, first, last))
  end
  on_records = on_records or record_operations()
  return on_records[operation](queue, claims, unpack(ARGV, first, last))
end

replies[1], replies[2], replies[3], replies[4] = micros, standing, epoch, evicting and 1 or 0
while ARGV[a + 1] do
  local last = a + 1 + ARGV[a + 1]
  local ok, reply = pcall(run, ARGV[a], a + 2, last)
  replies[#replies + 1] = (ok or type(reply) == 'table') and reply or {err = reply}
  a = last + 1
end

if raised then
  call(unpack(raised))
end
-- An ACL may deny PUBLISH, and a script does not roll back, so signals go last.
if signals then
  for _, id in ipairs(signals) do
    redis.pcall('PUBLISH', ARGV[1] .. sub(id, 1, 16), id)
  end
end
return refusal_of_replica(KEYS[3]) or replies
