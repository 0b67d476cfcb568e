package finding

// Code says why there is a problem. Unlike a message, it does not change between releases.
type Code string

// Codes about policies.
const (
	PolicyInvalid       Code = "PolicyInvalid"       // a policy cannot be parsed, validated or compiled
	PolicyIgnored       Code = "PolicyIgnored"       // a policy or file is deliberately not used, or is overridden by another
	PolicyWarning       Code = "PolicyWarning"       // a policy is used, but may not do what its author meant
	PoliciesUnavailable Code = "PoliciesUnavailable" // the policies have not all been read
	NoConstraints       Code = "NoConstraints"       // there is no constraint, or the audit is turned off
	NoMatch             Code = "NoMatch"             // a constraint matches no kind or object that exists
	ExpansionInvalid    Code = "ExpansionInvalid"    // an ExpansionTemplate is broken, so generated objects are missing
	MutatorNotApplied   Code = "MutatorNotApplied"   // generated objects are evaluated without a mutator's changes
	NotEvaluated        Code = "NotEvaluated"        // a valid constraint is not evaluated, because something that it reads is unavailable
	ProviderFailed      Code = "ProviderFailed"      // an external data provider that a constraint calls has failed, or is not defined
	SecretsNotAllowed   Code = "SecretsNotAllowed"   // it would put Secrets in Redis or send them to a provider, and no flag allows that
	Unsupported         Code = "Unsupported"         // it needs a feature that Shardkeeper does not have
)

// Codes about objects.
const (
	FileInvalid      Code = "FileInvalid"      // a file, or an object in it, cannot be read
	NoObjects        Code = "NoObjects"        // the files hold no object to audit
	NamespaceMissing Code = "NamespaceMissing" // the files lack a Namespace that a constraint reads
	ScopeUnknown     Code = "ScopeUnknown"     // it is not known whether a kind is namespaced
	NotExpanded      Code = "NotExpanded"      // constraints on Pods have not examined a workload's Pod template
	Excluded         Code = "Excluded"         // --exclude-kinds leaves a kind out
	NotServed        Code = "NotServed"        // the cluster does not serve a kind, or a version of one
	DiscoveryFailed  Code = "DiscoveryFailed"  // the API server could not say what an API serves
	ReadFailed       Code = "ReadFailed"       // a list or a watch has failed
)

// Codes about the pool.
const (
	InProgress        Code = "InProgress"        // work has begun and is not finished
	OutOfDate         Code = "OutOfDate"         // changes are not being followed, or not fast enough
	NoLeader          Code = "NoLeader"          // no coordinator leads the pool
	NoWorker          Code = "NoWorker"          // work has no living worker
	WorkerFailed      Code = "WorkerFailed"      // a worker cannot do its work
	LedgerUnavailable Code = "LedgerUnavailable" // Redis cannot be read
	Misconfigured     Code = "Misconfigured"     // a setting or a permission keeps the pool from working as it should
	WriteFailed       Code = "WriteFailed"       // something that the pool writes to the cluster is missing or out of date
	WriteConflict     Code = "WriteConflict"     // another client writes the same fields
	NotifyFailed      Code = "NotifyFailed"      // a target of notifications does not take them
	OPAFailed         Code = "OPAFailed"         // an OPA cannot be found, reached or updated
	BundleAnalysis    Code = "BundleAnalysis"    // the resources that an OPA's bundles read cannot all be worked out
)

// Codes about answers.
const (
	NotFound    Code = "NotFound"    // a filter names something that does not exist
	Forbidden   Code = "Forbidden"   // the caller may not list some objects, so their findings are left out
	NotVerified Code = "NotVerified" // a filter may name something that does not exist
	Truncated   Code = "Truncated"   // only some of the results are listed
	Interrupted Code = "Interrupted" // the answer was cut short, or has lost events
)
