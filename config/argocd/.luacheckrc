-- What Argo CD gives a script: the base and table libraries, and two functions of os. render.sh defines `action`.
std = {
  globals = { "obj" },
  read_globals = {
    "actionParams", "assert", "error", "ipairs", "next", "pairs", "pcall", "select", "table", "tonumber", "tostring", "type",
    os = { fields = { "date", "time" } },
  },
}
max_line_length = 130
files["**/request.lua"] = { read_globals = { "action" } }
files["**/sandbox.lua"] = { std = "lua51" }
