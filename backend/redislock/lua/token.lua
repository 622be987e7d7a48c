-- The token's formula, as lockstate's NextToken has it: the clock in microseconds, or one
-- more than the last token if that is higher. So tokens rise when the counter is flushed,
-- evicted or left behind in a failover, and also when the clock steps back.
--
-- It stores the token under counter, and returns it. All numbers are text, which spares
-- the usual case any conversion. last is nil unless this run has already drawn a token.

local function next_token(counter, micros, last)
  last = last or redis.call('GETSET', counter, micros)
  if not last or last < micros and #last <= #micros then
    return micros
  end
  local token = string.format('%.0f', math.max((tonumber(last) or 0) + 1, tonumber(micros)))
  redis.call('SET', counter, token)
  return token
end
