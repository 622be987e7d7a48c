-- What the scripts of both backends do in the same way to a lock's keys.

-- Returns false if the lock is free, and '' if its key holds no string.
local function read_lock(lock)
  local value = redis.pcall('GET', lock)
  if type(value) ~= 'table' then
    return value
  elseif not string.find(value.err, 'WRONGTYPE', 1, true) then
    error(value)
  end
  return ''
end

local function refuse_newer(stored)
  local version = string.match(stored, '^dibs(%d+) ')
  if version and version ~= '1' then
    error('DIBSFORMAT ' .. version, 0)
  end
end

-- The queue and the claims have to outlast a claim with this TTL.
local function keep_companions(queue, claims, ttl)
  if redis.call('PTTL', queue) < ttl then
    redis.call('PEXPIRE', queue, ttl + 1000)
    redis.call('PEXPIRE', claims, ttl + 1000)
  end
end
