package main

import "github.com/go-analyze/charts"

// barGroup is one bar for each series.
type barGroup struct {
	title string
	bars  []float64
}

// barChart draws an SVG on white, so that it can be read on a dark page too.
func barChart(title string, series []string, groups []barGroup) ([]byte, error) {
	values := make([][]float64, len(series))
	var titles []string
	for _, g := range groups {
		titles = append(titles, g.title)
		for i, bar := range g.bars {
			values[i] = append(values[i], bar)
		}
	}
	option := charts.NewBarChartOptionWithData(values)
	option.Theme = charts.GetTheme(charts.ThemeLight).WithSeriesColors([]charts.Color{
		charts.ColorFromHex("#0072b2"), charts.ColorFromHex("#999999"), charts.ColorFromHex("#e69f00"),
		charts.ColorFromHex("#009e73"), charts.ColorFromHex("#cc79a7"), charts.ColorFromHex("#d55e00"),
	})
	option.Title = charts.TitleOption{Text: title, Offset: charts.OffsetCenter}
	option.Legend = charts.LegendOption{SeriesNames: series, Offset: charts.OffsetStr{Top: charts.PositionBottom}}
	option.CategoryAxis = charts.CategoryAxisOption{Labels: titles, LabelCount: len(titles), LabelFontStyle: charts.FontStyle{FontSize: 10}}
	option.ValueAxis[0] = charts.ValueAxisOption{Min: new(0.0), PreferNiceIntervals: new(true), RangeValuePaddingScale: new(0.0)}

	painter := charts.NewPainter(charts.PainterOptions{OutputFormat: charts.ChartOutputSVG, Width: 960, Height: 420})
	if err := painter.BarChart(option); err != nil {
		return nil, err
	}
	return painter.Bytes()
}
