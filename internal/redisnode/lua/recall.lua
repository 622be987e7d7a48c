-- Reads a record. As a script it goes to the primary, where a client might serve
-- a plain GET from a replica or from its cache.
--
-- KEYS: the record.
-- Returns {the record}, or {''}.

return {redis.call('GET', KEYS[1]) or ''}
