-- Reads locks and changes nothing.
--
-- KEYS: perhaps one for a proxy to route by; then for each lock, its key, its queue and its claims.
-- Returns the time in milliseconds, then for each lock: its value (a digest unless
-- dibs wrote it), its PTTL, the queue with scores, and the claims.

local time = redis.call('TIME')
local replies = {time[1] * 1000 + math.floor(time[2] / 1000)}
for k = 1 + #KEYS % 3, #KEYS, 3 do
  local left = redis.call('PTTL', KEYS[k])
  local value = redis.pcall('GETRANGE', KEYS[k], 0, 8191)
  if type(value) ~= 'string' or value == '' then
    value = ''
  elseif not string.find(value, '^dibs%d') then
    value = redis.sha1hex(value)
  end
  replies[#replies + 1] = {
    value, left, redis.call('ZRANGE', KEYS[k + 1], 0, -1, 'WITHSCORES'), redis.call('HGETALL', KEYS[k + 2]),
  }
end
return replies
