// The tests read the Report CRDs from these modules. They are downloaded and never built, so this file is not tidied.
module github.com/shardkeeper/shardkeeper/tools/reports

go 1.26.0

require (
	github.com/kyverno/kyverno v1.19.1
	github.com/openreports/reports-api v0.2.1
)
