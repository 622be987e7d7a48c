-- KEYS[1]: the stamp, "1:TOKEN". ARGV[1]: a token, in decimal.
-- Raises the stamp to the token, leaves any other format alone, and returns what is stored.

local stored, mine = redis.call('GET', KEYS[1]), '1:' .. ARGV[1]

-- Tokens pass 2^53, where Lua's numbers round, so they are compared as text.
if not stored or (string.find(stored, '^1:%d+$') and (#stored < #mine or (#stored == #mine and stored < mine))) then
  redis.call('SET', KEYS[1], mine)
  return mine
end
return stored
