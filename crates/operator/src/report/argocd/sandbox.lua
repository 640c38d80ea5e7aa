-- Runs a script with no more than Argo CD gives it. The input is a Lua table of `script`, `obj` and `actionParams`, and
-- the output is JSON: what the script returned, or its `error`.
local format, gsub, byte = string.format, string.gsub, string.byte

local function json(value)
  if type(value) == "string" then
    return '"' .. gsub(value, '[%c"\\]', function(it) return format("\\u%04x", byte(it)) end) .. '"'
  elseif type(value) ~= "table" then
    return tostring(value)
  end
  local is_list, parts = next(value) == nil or value[1] ~= nil, {}
  for key, item in (is_list and ipairs or pairs)(value) do
    parts[#parts + 1] = (is_list and "" or json(key) .. ":") .. json(item)
  end
  return format(is_list and "[%s]" or "{%s}", table.concat(parts, ","))
end

local input = assert(loadstring("return " .. io.read("*a")))()
local globals = { obj = input.obj, actionParams = input.actionParams, os = { date = os.date, time = os.time } }
local names = { "assert", "error", "ipairs", "next", "pairs", "pcall", "select", "table", "tonumber", "tostring", "type" }
for _, name in ipairs(names) do
  globals[name] = _G[name]
end
-- Without the string library, strings have no methods either.
getmetatable("").__index = nil

local is_done, result = pcall(setfenv(assert(loadstring(input.script)), globals))
io.write(json(is_done and result or { error = result }))
