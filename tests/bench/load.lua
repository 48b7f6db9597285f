-- Arguments: request head file, body file, the slot to fill, this run's nonce, a request limit (0 for none),
-- and then the strings that every right reply contains. For one thread only.
local head, before, after, nonce, limit, marks
local built, released = 0, 0
right, wrong, example = 0, 0, "" -- Global, because done() reads them from another Lua state.

local function read(path)
  local file = assert(io.open(path, "rb"))
  local text = file:read("*a")
  file:close()
  return text
end

local function report(right_count, wrong_count, median_us, duration_us, sample)
  io.write(string.format("\nRESULT %d %d %d %d %s\n", right_count, wrong_count, median_us, duration_us, sample))
  io.flush()
end

function init(args)
  local body = read(args[2])
  local first, last = body:find(args[3], 1, true)
  head, before, after = read(args[1]), body:sub(1, first - 1), body:sub(last + 1)
  nonce, limit, marks = args[4], tonumber(args[5]), { unpack(args, 6) }
  if limit > 0 then
    function delay()
      released = released + 1
      return released > limit and 3600000 or 0
    end
  end
end

function request()
  built = built + 1
  local fill = nonce .. built
  return head .. (#before + #fill + #after) .. "\r\n\r\n" .. before .. fill .. after
end

local function is_right(status, body)
  for _, mark in ipairs(marks) do
    if not body:find(mark, 1, true) then return false end
  end
  return status == 200
end

function response(status, _, body)
  if is_right(status, body) then
    right = right + 1
  else
    wrong, example = wrong + 1, "status " .. status .. ": " .. body:sub(-200):gsub("[^%g]+", " ")
  end
  if right + wrong == limit then -- wrk would sit out the whole duration.
    report(right, wrong, 0, 0, example)
    os.exit(0)
  end
end

local worker

function setup(thread)
  worker = thread
end

function done(summary, latency)
  local errors = summary.errors
  local broken = errors.connect + errors.read + errors.write + errors.timeout
  local sample = worker:get("wrong") > 0 and worker:get("example") or "socket errors or timeouts"
  report(worker:get("right"), worker:get("wrong") + broken, latency:percentile(50), summary.duration, sample)
end
