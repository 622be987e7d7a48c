-- What batch.lua, transfer.lua and restore.lua share: where their keys are, one reading
-- of the clock, and the last token of the run. It follows token.lua.

local call = redis.call
local count = math.floor((#KEYS - 1) / 3)
local counter, tombstones = KEYS[3 * count + 1], KEYS[3 * count + 2]
local signals = {}
local micros_text, now_text, token_text

local function read_clock()
  if not now_text then
    local time = call('TIME')
    micros_text = time[1] .. string.sub('00000' .. time[2], -6)
    now_text = string.sub(micros_text, 1, -4)
  end
end

local function draw_token()
  token_text = next_token(counter, micros_text, token_text)
  return token_text
end
