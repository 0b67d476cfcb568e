package server

import "github.com/shardkeeper/shardkeeper/internal/api"

// These have moved to package api.
type (
	Status           = api.Status
	Page             = api.Page
	SearchResult     = api.SearchResult
	Trend            = api.Trend
	TrendPoint       = api.TrendPoint
	ConstraintDetail = api.ConstraintDetail
	ConstraintTotal  = api.ConstraintTotal
	ShardMap         = api.ShardMap
	Shard            = api.Shard
	Handover         = api.Handover
	ErrorResponse    = api.ErrorResponse
	Filter           = api.Filter
	Count            = api.Count
	Totals           = api.Totals
)

// These have moved to package api.
const (
	StatusPath       = api.StatusPath
	ViolationsPath   = api.ViolationsPath
	SearchPath       = api.SearchPath
	ExportPath       = api.ExportPath
	HistoryPath      = api.HistoryPath
	TrendPath        = api.TrendPath
	ConstraintsPath  = api.ConstraintsPath
	ShardsPath       = api.ShardsPath
	PreviewPath      = api.PreviewPath
	OpenAPIPath      = api.OpenAPIPath
	MaxLimit         = api.MaxLimit
	ClusterScope     = api.ClusterScope
	NamespacedScope  = api.NamespacedScope
	BookmarkInterval = api.BookmarkInterval
)
