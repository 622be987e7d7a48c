-- A fast path ahead of batch.lua, for a batch of one where every claim involved is
-- exclusive. Most of a script's time goes to Lua's allocations, so this makes few
-- closures. Whatever it does not recognise falls through, with nothing changed.
-- It returns a number bare, and a token as text: both are cheaper.

if #KEYS <= 6 then
  local call, find, sub = redis.call, string.find, string.sub
  local lock, queue, claims = KEYS[1], KEYS[2], KEYS[3]
  local id, ttl, sent, terms = ARGV[3], ARGV[4], ARGV[5], ARGV[6]
  local grants, successor -- whether to grant the lock, and the waiter that a release hands it to
  local value

  if not terms then
    value = redis.pcall('GET', lock)
    if type(value) == 'string' and find(value, id, 7, true) == 7 then
      successor = call('EXISTS', queue) == 1 and call('ZRANGE', queue, '0', '0')[1]
      if not successor then
        return call('DEL', lock)
      end
      ttl, sent, terms = string.match(call('HGET', claims, successor) or '', '^dibs1 (%d+) (%d+) %d+ (exclusive .*)')
      grants = terms
    end
    value = nil
  elseif string.byte(terms) == 101 then -- 'e' for exclusive
    grants = call('EXISTS', lock, queue, KEYS[5]) == 0
    value = not grants and sent ~= '' and redis.pcall('GET', lock)
  end

  local joins = type(value) == 'string' and find(value, '^dibs1 %x+ %d+ ') and find(value, id, 7, true) ~= 7 and
    not call('ZSCORE', KEYS[5], id)
  if (grants or joins) and check_precondition() then
    local time = call('TIME')
    local micros = #time[2] == 6 and time[1] .. time[2] or time[1] .. sub('00000' .. time[2], -6)
    local now = sub(micros, 1, -4)

    if joins then
      ttl = math.min(tonumber(ttl), 15000)
      if call('HSETNX', claims, id, string.format('dibs1 %.0f %s %s ', now + ttl, sent, now) .. terms) == 1 then
        local last = call('ZRANGE', queue, '-1', '-1', 'WITHSCORES')[2]
        call('ZADD', queue, last and math.max(tonumber(last), 0) + 1 or '1', id)
        if not last or call('PTTL', queue) < ttl then
          call('PEXPIRE', queue, ttl + 1000)
          call('PEXPIRE', claims, ttl + 1000)
        end
        return {{call('PTTL', lock), value}}
      end
    elseif not successor or ttl - now > 0 then
      if successor then -- removals go first, for a full server: see primary.lua
        call('ZREM', queue, successor)
        call('HDEL', claims, successor)
      end
      local token = next_token(KEYS[4], micros)
      call('SET', lock, 'dibs1 ' .. (successor or id) .. ' ' .. token .. ' ' .. now .. ' ' .. terms, 'PX', successor and ttl - now or ttl)
      if not successor then
        return token
      end
      redis.pcall('PUBLISH', ARGV[1] .. sub(successor, 1, 16), successor .. ' ' .. token .. ' ' .. sent)
      return 1
    end
  end
end
