-- Records the result of a run, if the runner holds the lock and none is recorded.
--
-- KEYS: the lock, the record.
-- ARGV: the runner's ID, the result, how many milliseconds to keep it, and 1 to
--       replace a record whose result does not sort after this one.
-- Returns {1} if the record is this runner's, or else {0}.

local own = 'dibs1 ' .. ARGV[1]

-- Lua's own comparison of strings goes by the server's locale.
local function sorts_after(a, b)
  for i = 1, math.min(#a, #b) do
    if a:byte(i) ~= b:byte(i) then
      return a:byte(i) > b:byte(i)
    end
  end
  return #a > #b
end

local recorded = redis.call('GETRANGE', KEYS[2], 0, #own - 1)
if recorded == own then
  redis.call('PEXPIRE', KEYS[2], ARGV[3]) -- a replay has to write, or a WAIT would not cover it
  return {1}
end
local may_write = recorded == '' or ARGV[4] == '1' and recorded:sub(1, 6) == 'dibs1 ' and
  not sorts_after(redis.call('GETRANGE', KEYS[2], #own + 1, -1), ARGV[2])
if not may_write or redis.call('GETRANGE', KEYS[1], 0, #own - 1) ~= own then
  return refusal_of_replica(KEYS[2]) or {0}
end
redis.call('DEL', KEYS[2]) -- for a full server: see primary.lua
redis.call('SET', KEYS[2], own .. ' ' .. ARGV[2], 'PX', ARGV[3])
return {1}
