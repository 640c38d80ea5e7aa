-- The actions that a Canary offers in its present phase. The operator has the last word on each.
local status = obj.status or {}
local revision = status.lastAppliedSpec

-- Flagger answers no request, and writes no observedGeneration.
if revision == nil or status.observedGeneration == nil then
  return {}
end

local is_undecided = status.phase == "Waiting" or status.phase == "Progressing" or status.phase == "WaitingPromotion"
local is_promoted_in_place = status.phase == "Promoting" and obj.spec.targetRef.kind == "StatefulSet"

local function offer(title, icon, is_possible)
  return {
    displayName = title .. " " .. revision,
    iconClass = "fa fa-fw fa-" .. icon,
    disabled = not is_possible,
    params = { { name = "revision" } },
  }
end

return {
  abort = offer("Abort", "stop", is_undecided or is_promoted_in_place),
  approve = offer("Approve", "check", is_undecided),
  promote = offer("Promote", "forward", is_undecided),
  retry = offer("Retry", "redo", status.phase == "Failed"),
}
